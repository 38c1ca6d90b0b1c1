"""The detectors and the HMM's kernels on one core, beside their peers.

    python -m bench.kernels [detectors viterbi baum_welch]

dynamax is measured if it is installed (`pip install dynamax`); nothing else needs it.
"""

import sys
from importlib.util import find_spec

import numpy as np
from bench.timing import measure_best_s, print_figures, use_one_core
from tests.support import oracle

import sapper
from sapper.recording import Recording
from sapper.simulator import Simulation
from sapper.training.baum_welch import compute_expectation, maximise_likelihood
from sapper_workers.detectors.hmm import gaussian_hmm
from sapper_workers.model.file import load_model

PERIOD_S = 0.075 / 2.5  # between scans at 9 km/h
STEPS = 15


def measure_detectors():
    """`sapper.detect` on 500 m of 17 x 512 scans in memory, with the model's loading."""
    lane, model, figures = Simulation(500, seed=11), load_model(), {}
    recording = Recording(lane.scans(), lane.geometry, "bench")
    for name in ("hmm", "hybrid", "default"):
        each_s = (
            measure_best_s(lambda name=name: sapper.detect(recording, name), repeats=3) / lane.count
        )
        figures[f"{name}, x real time"] = PERIOD_S / each_s
        figures[f"  {name}, us a scan"] = each_s * 1e6
    calibration, interval_ns = (
        sapper.detect(recording).calibration,
        lane.geometry.sample_interval_ns,
    )
    grid = calibration.bounce_ns / interval_ns, calibration.interval_ns / interval_ns
    models, scans = (model.get_hmm("mine"), model.get_hmm("background")), recording.scans[:200]
    slow_s = measure_best_s(lambda: oracle.run_chain(scans, *grid, *models), repeats=1) / len(scans)
    return figures | {"NumPy and hmmlearn chain, x real time": PERIOD_S / slow_s}


def draw_sequences(count):
    """Drawn from a model whose components overlap, so that no term of a mixture can be skipped."""
    random = np.random.default_rng(0)
    factors = random.normal(0, 0.15, (3, 3, 16, 16))
    model = gaussian_hmm.Hmm(
        random.dirichlet(np.full(3, 9)),
        random.dirichlet(np.full(3, 9), 3),
        random.dirichlet(np.full(3, 9), 3),
        random.normal(0, 0.4, (3, 3, 16)),
        factors @ factors.swapaxes(2, 3) + np.eye(16),
    )
    observations = oracle.make_gmmhmm(model, random_state=0).sample(3000)[0].astype(np.float32)
    return model, observations[random.integers(3000, size=count * STEPS)], np.full(count, STEPS)


def measure_dynamax_rate(model, observations, paths):
    """Sequences a second, at the best of several batch sizes."""
    import jax
    from dynamax.hidden_markov_model import GaussianMixtureHMM

    peer = GaussianMixtureHMM(3, 3, 16)
    names = "initial_probs transition_matrix emission_weights emission_means emission_covariances"
    arrays = dict(zip(names.split(), map(jax.numpy.array, model), strict=True))
    parameters, _ = peer.initialize(jax.random.PRNGKey(0), **arrays)
    decode = jax.jit(jax.vmap(lambda one: peer.most_likely_states(parameters, one)))
    rates = []
    for size in (16, 64, 256, 1024, 4096, 16384):
        batch = jax.numpy.array(observations[: size * STEPS].reshape(size, STEPS, 16))
        assert np.mean(np.ravel(decode(batch)) == paths[: size * STEPS]) > 0.999
        rates.append(
            size / measure_best_s(lambda batch=batch: decode(batch).block_until_ready(), repeats=9)
        )
    return max(rates)


def measure_viterbi():
    model, observations, lengths = draw_sequences(16384)
    peer, few = oracle.make_gmmhmm(model), (observations[: 200 * STEPS], lengths[:200])
    paths = gaussian_hmm.decode_sequences(model, observations, lengths)[1]
    assert np.mean(peer.decode(*few)[1] == paths[: 200 * STEPS]) > 0.999
    figures = {
        "Viterbi, sequences a second": len(lengths)
        / measure_best_s(lambda: gaussian_hmm.decode_sequences(model, observations, lengths)),
        "  hmmlearn": 200 / measure_best_s(lambda: peer.decode(*few), repeats=2),
    }
    if find_spec("dynamax"):
        figures["  dynamax"] = measure_dynamax_rate(model, observations, paths)
    return figures


def measure_baum_welch():
    """hmmlearn's own E and M steps, without the clustering that its `fit` starts with."""
    model, observations, lengths = draw_sequences(1000)

    def run_peer():
        peer = oracle.make_gmmhmm(model)
        peer._init_covar_priors()
        peer._fix_priors_shape()
        peer._do_mstep(peer._do_estep(observations, lengths)[0])

    ours_s = measure_best_s(
        lambda: maximise_likelihood(compute_expectation(model, observations, lengths), 0.0)
    )
    return {
        "Baum-Welch, sequences a second": len(lengths) / ours_s,
        "  hmmlearn's": len(lengths) / measure_best_s(run_peer, repeats=2),
    }


PARTS = {
    "detectors": measure_detectors,
    "viterbi": measure_viterbi,
    "baum_welch": measure_baum_welch,
}


def measure(names=PARTS):
    with use_one_core():
        return {label: figure for name in names for label, figure in PARTS[name]().items()}


if __name__ == "__main__":
    print_figures(measure(sys.argv[1:] or PARTS))
