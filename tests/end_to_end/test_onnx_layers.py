"""Layers of one's own export too. These are written in Python, over the library's tensors."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p

import numpy as np
import pytest

from harness import examples, read_hdf5, write_job
from onnx_models import assert_agrees, load, run
from tensors import LIBRARY, RefusedError, Shape, Workspace

BUILD = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.POINTER(c_void_p), c_void_p, c_void_p)
LIBRARY.lk_tensor_shape.restype = Shape
REGISTERED = []  # the library keeps their addresses
F8, I8, U8, I1, U1, F2 = map(np.dtype, ("f8", "l", "L", "i1", "u1", "f2"))


class Extension(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("build", BUILD), ("inputs", c_int), ("rest", c_void_p * 2))


class Data(ctypes.Structure):
    _fields_ = (
        ("fields", c_void_p),
        ("count", c_int),
        ("split", c_void_p),
        ("tile_and_overlap", ctypes.c_int64 * 18),
    )


class Symbols(Workspace):
    def __init__(self, handle):
        self.handle = c_void_p(handle)

    def __getattr__(self, name):
        return lambda *arguments: self.call(name.rstrip("_"), *arguments)


def whole(w, x, scale, dtype=I8):
    return w.cast(w.cast(w.multiply(x, w.number(x, scale)), I8), dtype)


def joined(w, *parts):
    return w.concatenate((c_void_p * len(parts))(*(w.cast(x, F8) for x in parts)), len(parts), 1)


def of_bits(dtype):
    def layer(w, x, rows):
        a, b = whole(w, x, 40.0, dtype), whole(w, w.sin(x), 70.0, dtype)
        names = ("and", "or", "xor", "shift_left", "shift_right", "minimum", "multiply", "less")
        high = w.number(a, 255.0 if dtype.itemsize > 1 else 127.0)
        results = (w.cast(getattr(w, name)(a, b), dtype) for name in names)
        return joined(w, *(w.and_(w.rotate_right(y, w.number(a, 3.0)), high) for y in results))

    return layer


def scattered(w, x, rows):
    places = whole(w, w.linspace(F8, -2.0, 1.0, 6), 1.0)
    return w.scatter_add(x, 1, places, w.parameter("added", (6,), 1.0, 0.5))


# Each takes x [rows, 6].
LAYERS = {
    "snake": lambda w, x, rows: w.sin(w.multiply(w.parameter("a", (6,), 1.0, 0.5), x)),
    "erf": lambda w, x, rows: w.erf(w.multiply(x, w.linspace(F8, 1e-3, 9.0, 6))),
    "powers": lambda w, x, rows: w.power(w.abs(x), w.round(x)),
    "every_other": lambda w, x, rows: w.slice(x, 1, 1, 6, 2),
    "with_nothing": lambda w, x, rows: joined(w, w.reshape(w.slice(x, 1, 2, 2, 1), (rows, 0)), x),
    "ignores_it": lambda w, x, rows: w.full(F8, (rows, 2), 3.0),
    "places": lambda w, x, rows: joined(w, w.argmax(x, [1], True), w.is_max(x, [1])),
    "extremes": lambda w, x, rows: joined(w, w.min(x, [1], True), w.log_sum_exp(x, [1], True)),
    "counts": lambda w, x, rows: w.sum(w.greater(x, w.number(x, 0.0)), [1], True),
    "rounded": lambda w, x, rows: w.negate(w.cast(x, F2)),
    "from_either_end": lambda w, x, rows: w.gather(
        w.parameter("table", (3,), 1.0, 0.5), 0, whole(w, w.sin(x), 2.9)
    ),
    "scattered": scattered,
    "outer": lambda w, x, rows: w.matmul(w.reshape(x, (rows, 6, 1)), w.reshape(x, (rows, 1, 6))),
    **{f"bits_{dtype}": of_bits(dtype) for dtype in (I8, U8, I1, U1)},
}

# These mix the examples of a batch, which only train.lint: false allows. NumPy says what they give.
MIXERS = {
    "centred": (
        lambda w, x, rows: w.subtract(x, w.mean(x, [0], True)),
        lambda x: x - x.mean(axis=0),
    ),
    "pairs": (
        lambda w, x, rows: w.sum(w.tensordot(x, x, [1], [1]), [1], True),
        lambda x: (x @ x.T).sum(axis=1, keepdims=True),
    ),
    "last": (
        lambda w, x, rows: w.add(x, w.index(x, 0, -1)),
        lambda x: x + x[-1],
    ),
}

REFUSED = {
    "noisy": (lambda w, x, rows: w.uniform(F8, (rows, 6), 1), "draws random numbers"),
    "by_root": (lambda w, x, rows: w.multiply(x, w.number(x, rows**0.5)), "size of the batch"),
    "squared": (
        lambda w, x, rows: w.add(x, w.sum(w.full(F8, (rows * rows,), 1.0), [0], True)),
        "size of the batch",
    ),
}


def check(status):
    if status:
        raise RefusedError(LIBRARY.lk_error_message().decode())


def predict_and_export(name, layer):
    def build(handle, inputs, *_):
        x = c_void_p(inputs[0])
        return layer(Symbols(handle), x, LIBRARY.lk_tensor_shape(x).dims[0]).value

    REGISTERED.append(Extension(name.encode(), BUILD(build)))
    check(LIBRARY.lk_register_layer(byref(REGISTERED[-1])))
    data = {"x": examples(7, shape=(6,))["x"]}
    layers = [{"type": "dense", "units": 1}, {"type": name, "input": "x"}]
    losses = [{"type": "mean", "input": "0"}]
    write_job(data, train={"lint": name in LAYERS}, layers=layers, losses=losses, metrics=[])
    world, trainer = c_void_p(), c_void_p()
    on_the_cpu, into_run = (c_char_p * 32)(b"cpu"), (c_char_p * 32)(b"run")  # the rest is zeros
    check(LIBRARY.lk_world_alone(byref(world)))
    try:
        check(LIBRARY.lk_trainer_from_job(world, on_the_cpu, b"job.yaml", None, 0, byref(trainer)))
        check(LIBRARY.lk_trainer_run(trainer, into_run))
        check(LIBRARY.lk_trainer_predict(trainer, Data(), None, 0, b"output.h5"))
        check(LIBRARY.lk_trainer_export_onnx(trainer, None, 0, b"model.onnx"))
    finally:
        LIBRARY.lk_trainer_free(trainer)
        LIBRARY.lk_world_close(world)
    return data


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_ones_own(name):
    data = predict_and_export(name, LAYERS[name])
    assert_agrees("model.onnx", data, read_hdf5("output.h5"))


@pytest.mark.parametrize("name", MIXERS)
def test_one_that_mixes_examples(name):
    layer, formula = MIXERS[name]
    data = predict_and_export(name, layer)
    for rows in (slice(1), slice(3), slice(7)):
        got = run(load("model.onnx"), data, rows)["output"]
        np.testing.assert_allclose(got, formula(data["x"][rows]), atol=1e-12)


@pytest.mark.parametrize("name", REFUSED)
def test_one_that_cannot_be_exported(name, tmp_path):
    layer, cause = REFUSED[name]
    with pytest.raises(RefusedError, match=f"cannot export to ONNX: .*{cause}"):
        predict_and_export(name, layer)
    assert not list(tmp_path.glob("model.onnx*"))
