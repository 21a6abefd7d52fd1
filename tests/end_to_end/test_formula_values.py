"""A formula gives what NumPy gives for each example, in `predict` and in ONNX Runtime."""

import math
import re

import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, train, write_hdf5, write_job
from onnx_models import assert_agrees

COUNT = 5
RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(COUNT, 4, 3)),
    "v": RANDOM.normal(size=(COUNT, 3)),
    "t": RANDOM.normal(size=(COUNT, 2, 3, 3)),
    "s": RANDOM.normal(size=COUNT),
    "holes": RANDOM.choice([np.nan, 1.5, -2, 0], size=(COUNT, 6)),
    "n": RANDOM.integers(-9, 10, size=(COUNT, 6)).astype("i1"),
    "big": 2**60 + RANDOM.integers(-1000, 1000, size=(COUNT, 3)),
    "byte": RANDOM.integers(0, 256, size=(COUNT, 4)).astype("u1"),
    "flag": RANDOM.random((COUNT, 3)) < 0.5,
    "i": RANDOM.integers(-1, 4, size=(COUNT, 4)).astype("i4"),
}

OPERATORS = """
-v ** 2 + 2 ** -1 + 2 ** 3 ** 2 - -2 ** 2
+v - v / 2 * 3 - 1 - 2 // 3 * 4 % 5
[7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 7.5 // -2, -7.5 % 2, 1 // 0.1, 1 % 0.1, 0x1f, 1_0e-1]
[n // 4, n // -4, n % 4, n % -4, 20 // (2 * n + 1), 20 % (2 * n + 1), n / 4]
[x // 0.3, x // -0.3, x % 0.3, x % -0.3, 2 % x]
[abs(v) ** 0.5, abs(v) ** -0.5, v ** 0, v ** 3, v ** -2, v ** 17, abs(v) ** 1.5, 2 ** v,
    abs(v) ** v]
[n ** 2, n ** 0, (-1) ** abs(n), 2 ** arange(6), byte[0] // 10 ** arange(6) % 10]
[big % 1000, big // 7 % 100, (big + 1) - big, big & 255, (big | 6) % 16, (big & ~3) % 10,
    max(big) - big]
[byte / 255, byte + 1000, byte & 2 ** arange(4)]
[n < 1, n <= 1, n > 1, n >= 1, n == 1, n != 1, holes <= 0, holes >= 0, holes != holes]
[(v > 0) & flag, (v > 0) | flag, ~flag, (v < 1) + (v > 0), flag * (v > 0), flag * 2, flag + 1,
    1 | 2 & 4 == v * 0 + 1]
x * v + x[:, :1] * s - x[:, None] * [1, 2, 0.5]
"""

FUNCTIONS = """
[floor(holes), sign(holes), isnan(holes), minimum(holes, 1), maximum(0, holes), clip(holes, -1, 1)]
[floor(n), sign(n), abs(n), square(n), minimum(n, 0.5), clip(n, None, 3), clip(n, 2, None),
    clip(n, 3, 1)]
[atan2(v, s), atan2(0, v), atan2(v, 0), erf(v), rsqrt(abs(v)), tanh(v), expm1(v), where(flag, v, 7)]
[ceil(holes), trunc(holes), round(holes), round(n / 2), fmod(n, -4), fmod(holes, 0.7), isinf(1 / n)]
[fmod(n, n % 2), fmod(n, 0), n % 0]
[arcsin(v / 4), arccos(v / 4), arctan(v), arcsinh(v), arccosh(1 + v * v), arctanh(v / 4),
    log2(abs(v)), log10(abs(v))]
[arcsinh(n * 1e30), arcsinh(n * 1e-9) * 1e9]
[prod(x, 0), argmax(x, 0), argmin(x, axis=0), prod(t, (0, 2)), argsort(v), argsort(t, 1)[1, 2]]
[prod(n), argmax(n), argmin(x) + prod(x), argmax(flag), prod(x[2:2])]
[tan(v), sinh(v), cosh(v), sinh(v * 1e-9) * 1e9]
[scatter(big, [0, 0, 2], 3, 'max') % 1000, scatter(-big, [1, -1, 1], 3, 'max') % 1000]
[sqrt(2) / log(10), exp(1) * pi, floor(-2.5), sign(-3), maximum(1, 2.5), where(0, 1, 2), 1 / inf]
[sum(x), mean(x), var(x), std(x), var(x, ddof=1), min(x), max(x), norm(x), logsumexp(1000 * x)]
[sum(n), min(n), max(n), mean(n), sum(flag), max(flag), max(holes), sum(s), sum(x[2:2])]
[sum(t, (0, -1)), var(t, axis=(0, 2)), min(t, (1, 0)), norm(t, (0, 1)), logsumexp(t, (0, 2))]
x - mean(x, -1, keepdims=True) + max(x, keepdims=True, axis=0)
[softmax(x), softmax(x, 0), log_softmax(x, axis=0), cumsum(x, 0), cumsum(x, -1)]
[cumsum(holes), cumsum(n), cumsum(t[0, :2])]
"""

# Some of these become one normalization, and the others only look like one.
NORMS = """
(x - mean(x, -1, keepdims=True)) / sqrt(var(x, -1, keepdims=True) + 0.1) * v + s
v + x * (x - mean(x, 0)) * rsqrt(0.1 + mean((x - mean(x, 0)) ** 2, 0))
(x - mean(x, 1)[:, None]) * (var(x, 1)[:, None] + 0.1) ** -0.5 * 2 * v
    - (x - mean(x)) / sqrt(var(x) + 1)
(x - mean(x, 1, keepdims=True)) / sqrt(var(x, 0) + 1) + (x - mean(x)) / sqrt(var(x, ddof=1) + 1)
(x - mean(x)) / sqrt(var(2 * x) + 1) + (x - mean(v)) / sqrt(var(x) + 1) * t[:, :1]
(x[1:] - mean(x[1:], 1)) / sqrt(var(x[1:], 1) + 1) + (t[0] - mean(t)) / sqrt(var(t) + s * s)
a = x[1:]; (a - mean(a, 1)) / sqrt(var(a, 1) + 1) + (a - mean(a)) / sqrt(var(a) + 1) * t + t
"""

PRODUCTS = """
[x @ v, v @ x.T, x @ t[0] @ v, x @ [1, 2, 3], arange(3) @ x.T, v @ v * ones(4)]
t @ t[:1] + t @ t[0] + t[1] @ t + ones([3, 3]) @ t + (t @ v)[:, None] + (v @ t)[..., None]
[n @ n, einsum('i,i', v, v), einsum('ii', t[0]), einsum('ij->', x), einsum(',i->', s, v)]
einsum('bii->ib', t) + einsum('...ij,j->i...', t, v) + einsum('b i j, b j k -> k b', t, t)
einsum('aib,ji->ajb', t[..., :1] * arange(9), x)
    + einsum('iab,ij->ajb', x.T[:, :2, None] * ones(9), ones([3, 4]))
einsum('ti,sj,bij->stb', x, x, t) + einsum('ba', x @ x.T)[..., None]
einsum('i,j->ij', v, v) * einsum('ij,ij->ij', t[0], t[1, :1]) + einsum('...i,...i', t, v)[0]
"""

SHAPES = """
concatenate([n[::-1], n[4:1:-2], n[-100:100:4], n[3:3], n[5:2], n[1:4:-1], n[100::-7], n[:-100:-5]])
x[-1, ::-1] + x[..., 0][1:] + x[None, ::2, None, -1][0, 1] + t[..., 1, :][1] + x[1::2][::-1, :][0]
reshape(x, [2, -1]) + reshape(t[:, ::2], (-1, 6)) + reshape(s, [1, 1]) + reshape(x.T,
    t.shape[:1] + (6,))
transpose(t, [2, 0, -2]) + transpose(t, (1, 0, 2)) + broadcast_to(v, [3, 2, 3])
stack([x, 2 * x], -1) + stack([v, ones(3)], axis=1) + concatenate([x[..., None], zeros([4, 3,
    1])], 2)
[roll(x, 1), roll(x, -5, 0), roll(x, (1, 2), (0, 1)), roll(x, 8, axis=0), flip(x), flip(x, 1)]
[pad(x, [[4, 1], [4, 4]], 'wrap'), pad(x, [[0, 5], [7, 1]], 'edge'), pad(x, [[5, 0], [1, 7]],
    'reflect')]
pad(x, 1) + pad(x, (2, 0), 'edge') + pad(x[:1], [[2, 3], [1, 1]], 'reflect') + pad(x, 1,
    constant_values=2.5)
concatenate([arange(4), arange(2, 11, 3), arange(1, 0, -0.25), arange(3, 1), linspace(-1, 2, 4)])
concatenate([linspace(0, 1, 4, endpoint=False), linspace(5, 9, 1), array([[1, 2], [3, 4.5]])[1]])
take(x, i) + take(arange(4), i)[:, None] + take(x, [0, -1, 3, 3]) + take(x, 2) + one_hot(i, 4)[:,
    1:]
take(t, reshape(i % 3, [2, 2]), axis=1) + take(x.T, reshape(i, [2, 2]), -1).T
[scatter(x, i, 5), scatter(x, i, 5, 'mean'), scatter(x, i, size=5, mode='max')]
[scatter(n[:4], i, 4, 'max'), scatter(ones(4), i, 4), scatter(v, [1, 1, -1], 4), scatter(x,
    broadcast_to([0, 1, 3], x.shape), 4)]
rows, columns = x.shape; a, b, c = v; a * rows + b * columns - c
"""


def lines(*texts):
    """An indented line continues the one before."""
    return [line for line in "".join(texts).replace("\n    ", " ").splitlines() if line]


def take(x, index, axis=0):
    zeros = np.zeros_like(np.take(x, [0], axis))
    return np.take(np.concatenate([x, zeros], axis), index, axis)


def scatter(values, index, size, mode="sum"):
    groups = [values[np.asarray(index) == row] for row in range(size)]
    return np.array([getattr(g, mode)(0) if len(g) else g.sum(0) for g in groups])


def logsumexp(x, axis=None, keepdims=False):
    return (
        np.logaddexp.reduce(x, axis, keepdims=keepdims)
        if np.ndim(axis) == 0
        else np.log(np.exp(x).sum(axis))
    )


NAMES = vars(np) | {
    "min": np.min,
    "max": np.max,
    "abs": np.abs,
    "atan2": np.arctan2,
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "norm": lambda x, axis=None: np.sqrt(np.square(x).sum(axis)),
    "logsumexp": logsumexp,
    "softmax": lambda x, axis=-1: np.exp(x - logsumexp(x, axis, True)),
    "log_softmax": lambda x, axis=-1: x - logsumexp(x, axis, True),
    "one_hot": lambda x, classes: x[..., None] == np.arange(classes),
    "take": take,
    "scatter": scatter,
}


def by_numpy(formula, dtype, **changed):
    *assignments, last = formula.split("; ")
    examples = []
    for row in range(COUNT):
        widths = {"f": dtype, "i": "i8", "u": "i8", "b": "?"}
        names = NAMES | {
            k: a[row].astype(widths[a.dtype.kind]) for k, a in (DATA | changed).items()
        }
        with np.errstate(invalid="ignore"):
            exec("\n".join([*assignments, f"result = {last}"]), names)
        examples.append(np.atleast_1d(np.array(names["result"], "f8")))
    return np.array(examples)


def predictions(formulas, dtype, **fields):
    layers = [{"name": f"f{k}", "formula": formula} for k, formula in enumerate(formulas)]
    layers.append({"type": "dense", "units": 1, "input": "v"})
    keys = {"epochs": 1, "dtype": dtype}
    write_job(DATA | fields, layers=layers, losses=["mean"], metrics=[], train=keys)
    train("run")
    words = [word for k in range(len(formulas)) for word in ("--layer", f"f{k}")]
    lockstep("predict", "run/latest.h5", "--output", "output.h5", *words)
    return read_hdf5("output.h5"), words


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_values_are_numpys(dtype):
    formulas = lines(OPERATORS, FUNCTIONS, NORMS, PRODUCTS, SHAPES)
    got, words = predictions(formulas, dtype)
    tolerance = 1e-12 if dtype == "f64" else 2e-5
    for k, formula in enumerate(formulas):
        want = by_numpy(formula, "f8" if dtype == "f64" else "f4")
        assert got[f"f{k}"].shape == want.shape, formula
        np.testing.assert_allclose(got[f"f{k}"], want, tolerance, tolerance, err_msg=formula)
    lockstep("export", "run/latest.h5", "--output", "model.onnx", *words)
    assert_agrees("model.onnx", DATA, got)


def test_wide_fields_are_rounded_after_their_offset_is_gone():
    formulas = ["time - 1700000000", "time[::-1] - time", "whole - 1.7e9", "time / 64 % 1 * 64"]
    formulas += ["time - mean(time)", "whole - mean(whole)", "time - [1.7e9, 1700000001.0]"]
    formulas += ["concatenate([time[1:], time[:1]]) - min(time)", "roll(time, 1) - time"]
    formulas += ["pad(time, 1, constant_values=1700000002.0)[:2] - 1.7e9", "[std(time), var(time)]"]
    time = np.tile([1700000001.0, 1700000031.0], (COUNT, 1))
    fields = {"time": time, "whole": time.astype("i8")}
    got, words = predictions(formulas, "f32", **fields)
    want = [[1, 31], [30, -30], [1, 31], [1, 31], [-15, 15], [-15, 15], [1, 30], [30, 0]]
    want += [[30, -30], [2, 1], [15, 225]]
    assert [got[f"f{k}"][0].tolist() for k in range(len(formulas))] == want
    lockstep("export", "run/latest.h5", "--output", "model.onnx", *words)
    assert_agrees("model.onnx", DATA | fields, got)


def test_a_u64_is_exact_or_refused():
    got, _ = predictions(["u % 1000"], "f32", u=np.full(COUNT, 2**62 + 1, "u8"))
    assert got["f0"].tolist() == [[905]] * COUNT
    write_hdf5("huge.h5", {"u": np.full(COUNT, 2**63 + 2048, "u8")})
    words = ["--data", "u=huge.h5:/u", "--data", "v=train.h5:/v"]
    words += ["--layer", "f0", "--output", "wrapped.h5"]
    assert "must hold less than 2^63" in failure("predict", "run/latest.h5", *words)


def test_powers_have_higher_derivatives_at_zero():
    first = "a = grad(z ** arange(4), z); "
    formulas = [first + "a", first + "grad(a, z)", first + "grad(grad(a, z), z)"]
    got, _ = predictions(formulas, "f64", z=np.zeros((COUNT, 4)))
    assert [got[f"f{k}"][0].tolist() for k in range(3)] == np.diag([1, 1, 2, 6])[1:].tolist()


def test_derivatives_match_finite_differences():
    """Of the formulas above that are smooth in x."""
    formulas = [
        f"sum(sin(array({line})))"
        for line in lines(FUNCTIONS, NORMS, PRODUCTS, SHAPES)
        if re.search(r"\bx\b", line) and not re.search(";|holes", line)
    ]
    got, _ = predictions([f"grad({formula}, x)" for formula in formulas], "f64")
    direction, step = RANDOM.normal(size=DATA["x"].shape), 1e-7
    for k, formula in enumerate(formulas):
        ahead, behind = (
            by_numpy(formula, "f8", x=DATA["x"] + side * direction) for side in (step, -step)
        )
        slope = (got[f"f{k}"] * direction).sum((1, 2))
        np.testing.assert_allclose(
            slope, (ahead - behind)[:, 0] / (2 * step), 1e-5, 1e-5, err_msg=formula
        )


def test_derivatives_at_ties_and_kinks_are_pytorchs():
    expected = {
        "max(a)": [0, 0.5, 0.5, 0],
        "min(abs(a - 1))": [-0.25, 0.25, 0.25, -0.25],
        "maximum(a, 2)": [0, 0.5, 0.5, 0],
        "scatter(a, [0, 0, 0, 1], 3, 'max')": [0, 0.5, 0.5, 1],
        "clip(a, 0, 2)": [1, 1, 1, 1],
        "norm(a - detach(a)) + std(a[1:3]) + abs(a[0]) + relu(a[3])": [0, 0, 0, 0],
        "floor(a) + sign(a) + (a > 1) + a // 1.5": [0, 0, 0, 0],
        "5 % (a + 1)": [-5, -1, -1, -5],
        "a ** 0 + a ** 1 + a ** 2": [1, 5, 5, 1],
        "grad(grad(a * a, a), a)": [0, 0, 0, 0],
        "s * a / s": [1, 1, 1, 1],  # each example's own, although all examples share `a`
    }
    formulas = [f"a = array([0, 2, 2, 0])\ngrad({y}, a)" for y in expected]
    got, _ = predictions(formulas, "f64")
    for k, (y, want) in enumerate(expected.items()):
        np.testing.assert_allclose(got[f"f{k}"], [want] * COUNT, 1e-14, err_msg=y)


def test_arcsinh_has_its_slope_at_zero_and_at_large_values():
    size = np.tile(np.array([0, -1e-20, 3, -1e15, 1e30], "f4"), (COUNT, 1))
    got, _ = predictions(["grad(arcsinh(size), size)"], "f32", size=size)
    np.testing.assert_allclose(got["f0"], 1 / np.hypot(size.astype("f8"), 1), 1e-5)
