"""Scoring alarms against truth, as section 5.5 of Frigui, Ho and Gader (2005) does."""
