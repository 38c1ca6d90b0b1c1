"""The default network on one core, beside ONNX Runtime on the same weights.

    python -m bench.network

ONNX Runtime is measured if it is installed (`pip install onnx onnxruntime`), in float32 and in
statically quantised int8. It is given ready planes, and each layer keeps its input rows between
calls, so it too computes every output once.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from bench.timing import measure_best_s, print_figures, use_one_core

from sapper.simulator import Simulation
from sapper.training.lanes import prepare_simulation
from sapper_workers.detectors.network.inference import LAG, Network
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.kernels.layers import compute_lag
from sapper_workers.model.architecture import read_architecture
from sapper_workers.model.file import load_model
from sapper_workers.records import UNUSABLE

BATCH_SIZES = (1, 256)
ROW_COUNT = 512


def build_graph(part, channels, stateful):
    """Return an ONNX model from planes [row, channel, depth, plane] to logits [row, channel].

    ONNX Runtime's fast convolutions are two-dimensional, over channel and depth here. Rows are
    the batch, and the rows under a kernel are concatenated as input planes. With `stateful` each
    layer takes and returns its earlier rows; without, the input has `2 * lag` extra rows.
    """
    from onnx import TensorProto, helper, numpy_helper

    architecture, nodes, constants, states = read_architecture(part), [], [], {}

    def add_node(kind, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    logits = []
    for direction in (1, -1)[: 1 + architecture.rotated]:
        x = "planes"
        for index, layer in enumerate(architecture.layers):
            weights, span = part[f"weights{index}"][::direction, ::direction], layer.row_span - 1
            if span and stateful:
                shape = span, channels, architecture.depths[index], weights.shape[3]
                x = add_node("Concat", name := f"state{len(states)}", x, axis=0)
                states[name] = shape, add_node("Slice", x, [-span], [2**31], [0])
            if span:
                starts = range(0, span + 1, layer.dilation)
                rows = [add_node("Slice", x, [s], [s - span or 2**31], [0]) for s in starts]
                x = add_node("Concat", *rows, axis=3)
            kernel = weights.transpose(4, 0, 3, 1, 2).reshape(layer.width, -1, *weights.shape[1:3])
            x = add_node(
                "Conv",
                add_node("Transpose", x, perm=[0, 3, 1, 2]),
                kernel.astype("f4"),
                part[f"bias{index}"].astype("f4"),
                strides=[1, layer.stride],
                pads=[layer.channels // 2, 0] * 2,
            )
            x = add_node(
                "Transpose", add_node("Relu", x) if layer.rectified else x, perm=[0, 2, 3, 1]
            )
        logits.append(add_node("MatMul", x, part["output"].astype("f4")))
    output = add_node("Add", add_node("Mean", *logits), part["output_bias"].astype("f4"))

    def declare(name, shape=None):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    planes = declare(
        "planes", ["rows", channels, architecture.depths[0], part["weights0"].shape[3]]
    )
    inputs = [planes, *(declare(name, shape) for name, (shape, _) in states.items())]
    outputs = [declare(output), *(declare(name, shape) for shape, name in states.values())]
    graph = helper.make_graph(nodes, "network", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def open_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def run_session(session, planes, batch_size, lag, feeds=None):
    """Return the logits of all rows that have `lag` rows on each side. Inputs go to `feeds`."""
    state = {one.name: np.zeros(one.shape, "f4") for one in session.get_inputs()[1:]}
    overlap, logits = 0 if state else 2 * lag, []
    for start in range(0, len(planes) - overlap, batch_size):
        feed = {"planes": planes[start : start + batch_size + overlap], **state}
        if feeds is not None:
            feeds.append(feed)
        output, *kept = session.run(None, feed)
        state = dict(zip(state, kept, strict=True))
        logits.append(output[..., 0])
    return np.concatenate(logits)[2 * lag - overlap :]


def quantise_graph(source, target, feeds):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return feeds.pop() if feeds else None

    types = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quantize_static(source, target, Reader(), reduce_range=True, **types)


def measure_onnx_runtime(part, planes, expected):
    """Return the best time per scan at each batch size and precision, and int8's score error."""
    import onnx

    figures, lag = {}, compute_lag(read_architecture(part).layers)
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.onnx") for name in ("float32", "int8")}
        for stateful in (True, False):
            onnx.save(build_graph(part, planes.shape[1], stateful), paths["float32"])
            logits = run_session(open_session(paths["float32"]), planes, 64, lag, feeds := [])
            np.testing.assert_allclose(
                logits[: len(planes) - LAG - lag], expected[LAG + lag :], atol=0.2
            )
            quantise_graph(*paths.values(), feeds)
            for precision, path in paths.items():
                session = open_session(path)
                error = np.abs(run_session(session, planes, 64, lag) - logits).max()
                figures["ONNX Runtime int8, largest score error"] = float(error)
                for size in BATCH_SIZES if stateful else BATCH_SIZES[1:]:
                    arguments = session, planes, size, lag
                    time_us = measure_best_s(run_session, *arguments, repeats=3) / len(planes) * 1e6
                    label = f"ONNX Runtime {precision}, batch {size}, us a scan"
                    figures[label] = min(time_us, figures.get(label, np.inf))
    return figures


def measure():
    lane, part = prepare_simulation(Simulation(45, seed=11)), load_model().get_part("network")
    values, reasons = (array[-ROW_COUNT:] for array in lane.scored)
    architecture, network, figures = read_architecture(part), Network(lane.geometry, part), {}

    def run_network(size):
        batches = (slice(start, start + size) for start in range(0, ROW_COUNT, size))
        return [network.compute_outputs(values[rows], reasons[rows])["score"] for rows in batches]

    with use_one_core():
        for size in BATCH_SIZES:
            time_s = measure_best_s(run_network, size) / ROW_COUNT
            figures[f"network, batch {size}, us a scan"] = time_s * 1e6
        rate = architecture.count_multiply_adds() * lane.geometry.channels / time_s
        figures["network, 1e9 multiply-adds a second"] = rate / 1e9
        if find_spec("onnxruntime"):
            planes = compute_planes(values, reasons < UNUSABLE, architecture.input_set)
            figures |= measure_onnx_runtime(part, planes, np.concatenate(run_network(ROW_COUNT)))
    return figures


if __name__ == "__main__":
    print_figures(measure())
