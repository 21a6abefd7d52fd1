"""Runs exported models in ONNX Runtime."""

import numpy as np

from harness import package

TOLERANCE = {np.dtype("f8"): 1e-11, np.dtype("f4"): 2e-5}  # as a share of the largest value
TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(int64)": "i8"}


def read_by(graph):
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from read_by(attribute.g)


def load(path):
    onnx = package("onnx")
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    assert {constant.name for constant in graph.initializer} <= set(read_by(graph))  # or it warns
    runtime = package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(session, data, rows=slice(None)):
    with np.errstate(invalid="ignore"):  # padding may be NaN among indices too
        inputs = {x.name: data[x.name][rows].astype(TYPES[x.type]) for x in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_agrees(path, data, want):
    """For one example, for a few, for all, and for more than there are."""
    session = load(path)
    count = len(want["output"])
    for rows in ([count - 1], [0, count // 2], range(count), np.arange(2 * count + 1) % count):
        got = run(session, data, list(rows))
        assert got.keys() == want.keys() - {"index"}
        for name, array in got.items():
            expected = want[name][list(rows)]
            assert (array.dtype, array.shape) == (expected.dtype, expected.shape), name
            largest = np.abs(want[name][np.isfinite(want[name])]).max(initial=0)
            margin = TOLERANCE[array.dtype] * largest
            np.testing.assert_allclose(array, expected, rtol=0, atol=margin, err_msg=name)
    return session
