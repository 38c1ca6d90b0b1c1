"""The hidden Markov models of the 2005 method, and the hybrid that builds on them."""
