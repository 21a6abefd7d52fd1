"""Every op on tensors against NumPy, over random shapes, views, axes and types."""

import ctypes
import json
import math
import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensors import BF16, DTYPES, LIBRARY, RefusedError, Workspace

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FIRST, END = map(int, os.environ.get("LOCKSTEP_TEST_SEEDS", "0:60").split(":"))
REALS = [dtype for dtype in DTYPES if dtype.kind == "f"]
INTEGERS = [dtype for dtype in DTYPES if dtype.kind in "iu"]
NUMBERS = REALS + INTEGERS
F64 = np.dtype("f8")


@pytest.fixture
def w():
    workspace = Workspace()
    yield workspace
    workspace.close()


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def shape(self, fewest=0, empty=True):
        sizes = [0] * empty + [1, 1, 2, 2, 3, 3, 4, 5, 17]
        return tuple(self.pick(sizes) for _ in range(self.rng.integers(fewest, 5)))

    def narrower(self, shape):
        """A shape that broadcasts to it."""
        rest = shape[self.rng.integers(len(shape) + 1) :]
        return tuple(self.pick([size, size, 1]) for size in rest)

    def values(self, shape, dtype, special):
        if dtype.kind == "f":
            x = np.array(self.rng.normal(0, 2, shape))
            odd = self.rng.choice([0.0, 1, -2.5, 3.5, np.inf, -np.inf, np.nan], shape)
            return np.where(special * self.rng.random(shape) > 0.8, odd, x).astype(dtype)
        if dtype.kind == "b":
            return np.array(self.rng.random(shape) < 0.5)
        bits = self.rng.integers(0, 2**64, shape, np.uint64).astype(dtype)
        return np.where(self.rng.random(shape) < 0.5, bits, self.rng.integers(0, 5, shape, dtype))

    def array(self, shape, dtype, special=True):
        """A view, with its axes in any order and with any steps."""
        order = self.rng.permutation(len(shape))
        steps = [self.pick([1, 1, 2, -1]) for _ in shape]
        sizes = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        view = self.values(tuple(sizes), dtype, special)[(..., *(np.s_[::n] for n in steps))]
        return view.transpose(np.argsort(order))

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.rng.integers(rank + 1)]
        return [int(axis) - rank * self.pick([0, 1]) for axis in chosen]


def trials():
    return map(Dice, range(FIRST, END))


def assert_equal(got, want, ulps=0):
    """`want` may be wider, and is then rounded. Errors count against 1 where values are smaller."""
    want = np.asarray(want)
    want = want.astype(got.dtype) if ulps and got.dtype.kind == "f" else want
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if ulps and got.dtype.kind == "f":
        tolerance = np.finfo(got.dtype).eps * (1 if got.dtype == "f2" else ulps)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)


def rotate(x, count):
    bits, unsigned = 8 * x.itemsize, f"u{x.itemsize}"
    left = (count.astype("u8") % np.uint64(bits)).astype(unsigned)
    right = (np.array(bits, unsigned) - left).astype(unsigned)
    return np.array(x.view(unsigned) << left | x.view(unsigned) >> right).astype(x.dtype)


UNARY = {"negate": np.negative, "abs": np.abs, "copy": np.copy}
SMOOTH = {name: getattr(np, name) for name in ("round", "sqrt", "exp", "log", "sin", "cos", "tanh")}
SMOOTH |= {"erf": np.vectorize(math.erf, "d"), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
BINARY = {
    **{name: (getattr(np, name), NUMBERS) for name in ("add", "subtract", "multiply")},
    **{name: (getattr(np, name), DTYPES) for name in ("minimum", "maximum", *COMPARISONS)},
    **{op: (getattr(np, f"bitwise_{op}"), [*INTEGERS, DTYPES[10]]) for op in ("and", "or", "xor")},
    "divide": (np.divide, REALS),
    "power": (np.power, REALS),
    "shift_left": (np.left_shift, INTEGERS),
    "shift_right": (np.right_shift, INTEGERS),
    "rotate_left": (rotate, INTEGERS),
    "rotate_right": (lambda x, count: rotate(x, np.array(-count)), INTEGERS),
}


@pytest.mark.parametrize("name", UNARY | SMOOTH)
def test_unary(w, name):
    for dice in trials():
        x = dice.array(dice.shape(), dice.pick(NUMBERS if name in UNARY else REALS))
        got = getattr(w, name)(x)
        assert got.dtype == x.dtype
        want = UNARY[name](x) if name in UNARY else SMOOTH[name](x.astype(F64))
        assert_equal(got, want, ulps=0 if name in UNARY else 4)


@pytest.mark.parametrize("name", BINARY)
def test_binary(w, name):
    function, dtypes = BINARY[name]
    for dice in trials():
        shape, dtype = dice.shape(), dice.pick(dtypes)
        a, b = (dice.array(dice.narrower(shape), dtype) for _ in range(2))
        assert_equal(getattr(w, name)(a, b), function(a, b), ulps=4 * (name == "power"))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(w, source):
    for target in DTYPES:
        x = Dice(0).array((400,), source)
        if source.kind == "f" and target.kind in "iu":  # NumPy leaves the rest undefined
            limits = np.iinfo(target)
            x = np.append(x, np.array([limits.max * 0.75, limits.min * 0.75]).astype(source))
            x = x[np.isfinite(x) & (x >= limits.min)]
        assert_equal(w.cast(x, target), x.astype(target))


def test_narrowing_rounds_once_and_to_even(w):
    def through_bf16(values, dtype):
        return w.cast(w.call("cast", np.array(values, dtype), BF16), F64).tolist()

    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-40, -1 - 2**-8 - 2**-40]
    assert through_bf16(ties, "f8") == [1, 1 + 2**-6, 1 + 2**-7, -1 - 2**-7]
    assert through_bf16([2**60 + 2**52 + 1, -(2**60) - 2**52], "i8") == [2**60 + 2**53, -(2**60)]
    assert through_bf16([2**63 + 2**55 + 1], "u8") == [2**63 + 2**56]
    assert w.cast(np.array([1 + 2**-11 + 2**-40]), np.dtype("f2")) == 1 + 2**-10


def test_where_and_clip(w):
    for dice in trials():
        shape, dtype = dice.shape(), dice.pick(NUMBERS)
        condition = dice.array(dice.narrower(shape), dice.pick(DTYPES))
        a, b = (dice.array(dice.narrower(shape), dtype) for _ in range(2))
        assert_equal(w.where(condition, a, b), np.where(condition, a, b))
        assert_equal(w.clip(a, 1.0, 3.0), np.clip(a, *np.array([[1, 3]], dtype).T).reshape(a.shape))
        assert_equal(w.clip(a, -math.inf, math.inf), a)


def flattened(x, axes):
    """With the axes as one, last."""
    axes = sorted(axis % x.ndim for axis in axes)
    moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[a] for a in axes))


def test_orderings(w):
    for dice in trials():
        x, keep = dice.array(dice.shape(empty=False), dice.pick(DTYPES)), dice.pick([False, True])
        axes = dice.axes(x.ndim)
        assert_equal(w.max(x, axes, keep), x.max(tuple(axes), keepdims=keep))
        assert_equal(w.min(x, axes, keep), x.min(tuple(axes), keepdims=keep))
        first = np.array(flattened(x, axes).argmax(-1))
        assert_equal(w.argmax(x, axes, False), first)
        marks = flattened(w.is_max(x, axes), axes)
        assert_equal(marks, np.arange(marks.shape[-1]) == first[..., None])


def test_sums(w):
    for dice in trials():
        x, keep = dice.array(dice.shape(), dice.pick(DTYPES), False), dice.pick([False, True])
        axes = dice.axes(x.ndim)
        wide, over = x.astype(F64), {"axis": tuple(axes), "keepdims": keep}
        if x.dtype.kind != "f":
            assert_equal(w.sum(x, axes, keep), x.sum(**over))
            continue
        ulps = 8 + 4 * math.sqrt(flattened(x, axes).shape[-1])
        assert_equal(w.sum(x, axes, keep), wide.sum(**over), ulps)
        assert_equal(w.mean(x, axes, keep), wide.mean(**over), 8)
        assert_equal(w.variance(x, axes, keep), wide.var(**over), 16)
        assert_equal(w.log_sum_exp(x, axes, keep), np.log(np.exp(wide).sum(**over)), 8)
        for p in (1.0, 2.0, 3.5):
            assert_equal(w.norm(x, axes, keep, p), (abs(wide) ** p).sum(**over) ** (1 / p), 16)
        over["keepdims"] = True
        assert_equal(w.softmax(x, axes), np.exp(wide) / np.exp(wide).sum(**over), 8)
        standard = (wide - wide.mean(**over)) / np.sqrt(wide.var(**over) + 0.5)
        assert_equal(w.standardize(x, axes, 0.5), standard, 16)
        clipped = wide * 3 / np.maximum(np.sqrt((wide**2).sum(**over)), 3)
        assert_equal(w.clip_by_norm(x, axes, 3.0), clipped, 16)


def test_sums_of_large_values_do_not_overflow(w):
    x = np.array([3e30, 4e30], "f4")
    assert_equal(w.norm(x, [0], False, 2.0), 5e30, 4)
    assert_equal(w.log_sum_exp(x, [0], False), 4e30, 4)
    assert_equal(w.softmax(x, [0]), [0, 1], 1)
    assert w.log_sum_exp(np.full(2, -np.inf), [0], False) == -np.inf


def test_products(w):
    for dice in trials():
        dtype, batch = dice.pick(REALS), dice.shape()[:2]
        m, k, n = (dice.pick([0, 1, 2, 7, 33]) for _ in range(3))
        a = dice.array(dice.pick([(k,), (*dice.narrower(batch), m, k)]), dtype, False)
        b = dice.array(dice.pick([(k,), (*dice.narrower(batch), k, n)]), dtype, False)
        assert_equal(w.matmul(a, b), a.astype(F64) @ b.astype(F64), 128)

        a = dice.array(dice.shape()[:3], dtype, False)
        left = dice.axes(a.ndim)
        b = dice.array((n, *(a.shape[axis] for axis in left)), dtype, False)
        right = list(range(1, b.ndim))
        want = np.tensordot(a.astype(F64), b.astype(F64), (left, right))
        assert_equal(w.tensordot(a, b, left, right), want, 128)


def test_views_share_memory(w):
    for dice in trials():
        x = dice.array(dice.shape(1), dice.pick(NUMBERS))
        axis, start, stop = map(int, (dice.rng.integers(x.ndim), *dice.rng.integers(-6, 7, 2)))
        step, order = dice.pick([1, 2, 3, 99]), dice.rng.permutation(x.ndim).tolist()
        before = (slice(None),) * axis
        views = [
            (w.call("slice", x, axis, start, stop, step), x[(*before, np.s_[start:stop:step])]),
            (w.call("permute", x, order), x.transpose(order)),
            (w.call("broadcast", x, (2, *x.shape)), np.broadcast_to(x, (2, *x.shape))),
        ]
        if x.shape[axis]:
            views.append((w.call("index", x, axis, -1), x[(*before, -1, ...)]))
        for tensor, want in views:
            assert_equal(w.view(tensor), want)
            assert np.shares_memory(w.view(tensor), x) == (want.size > 0)
        assert_equal(w.reshape(x, x.shape[::-1]), x.reshape(x.shape[::-1]))
        assert_equal(w.reshape(x, (-1,)), x.ravel())


def test_assigning(w):
    for dice in trials():
        to = dice.array(dice.shape(), dice.pick(REALS))
        x = dice.array(dice.narrower(to.shape), dice.pick(DTYPES))
        w.assign(to, x)
        assert_equal(to, np.broadcast_to(x, to.shape).astype(to.dtype))
    x = np.arange(3000.0)
    w.assign(x[1:], x[:-1])
    w.assign(x, x[::-1])
    assert x.tolist() == [*range(2998, -1, -1), 0]


def test_picking_and_joining(w):
    for dice in trials():
        x = dice.array(dice.shape(1), dice.pick(NUMBERS), False)
        axis = int(dice.rng.integers(x.ndim))
        other = dice.array((*x.shape[:axis], 2, *x.shape[axis + 1 :]), x.dtype)
        parts = (ctypes.c_void_p * 2)(w.tensor(x), w.tensor(other))
        assert_equal(w.concatenate(parts, 2, axis - x.ndim), np.concatenate([x, other], axis))
        if not (size := x.shape[axis]):
            continue
        indices = np.array(
            dice.rng.integers(-size, size, dice.shape()[:2]), dice.pick(["i1", "i8"])
        )
        picked = (*[slice(None)] * axis, indices)
        assert_equal(w.gather(x, axis, indices), x[picked])
        assert_equal(w.one_hot(indices, size, x.dtype), np.eye(size, dtype=x.dtype)[indices])
        values = dice.array(dice.narrower(x[picked].shape), x.dtype, False)
        replaced, added = x.copy(), x.astype(F64 if x.dtype.kind == "f" else x.dtype)
        for place in np.ndindex(indices.shape):
            entry = np.broadcast_to(values, x[picked].shape)[(*picked[:-1], *place, ...)]
            replaced[(*picked[:-1], indices[place], ...)] = entry
            added[(*picked[:-1], indices[place], ...)] += entry
        assert_equal(w.scatter_update(x, axis, indices, values), replaced)
        assert_equal(w.scatter_add(x, axis, indices, values), added, 64)


def test_creation(w):
    for dice in trials():
        shape, dtype, count = dice.shape(), dice.pick(DTYPES), dice.pick([0, 1, 2, 9])
        assert_equal(w.zeros(dtype, shape), np.zeros(shape, dtype))
        assert_equal(w.full(dtype, shape, 3.0), np.full(shape, 3.0, dtype))
        assert w.empty_like(dice.array(shape, F64)).shape == shape
        assert_equal(w.linspace(dtype, 0.3, 7.0, count), np.linspace(0.3, 7, count).astype(dtype))
    for dtype in REALS:
        uniform, normal = (draw(dtype, (40000,), 1).astype(F64) for draw in (w.uniform, w.normal))
        assert 0 <= uniform.min() < uniform.max() < 1
        moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var(), (normal**4).mean()]
        np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1, 3], rtol=0.04, atol=0.015)
        assert (w.uniform(dtype, (40000,), 1) == uniform).all()
        assert (w.uniform(dtype, (40000,), 2) != uniform).mean() > 0.99


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_files_are_those_of_numpy_h5py_and_json(w, dtype):
    for shape in [(), (0, 2), (3, 1, 40)]:
        x = Dice(1).array(shape, dtype)
        for path in ("x.npy", "x.json", "x.h5:/group/x"):
            w.call("save", x, path)
            assert_equal(w.load(path), x)
        assert_equal(np.load("x.npy"), x)
        written = json.loads(Path("x.json").read_text())
        assert_equal(np.array(written["data"], object).astype(dtype).reshape(written["shape"]), x)
        foreign = np.array(x, dtype.newbyteorder(">"), order="F")
        np.save("y.npy", foreign)
        assert_equal(w.load("y.npy"), x)
        with h5py.File("x.h5", "a") as file:
            assert_equal(np.array(file["group/x"]), x)
            file.pop("y", None)
            file["y"] = x
        assert_equal(w.load("x.h5:/y"), x)


def test_strings_and_bf16_are_stored_whole(w):
    labels = ["", 'é "\\\n\x85\U0001f600', "null"]
    np.save("theirs.npy", labels)
    with h5py.File("theirs.h5", "w") as file:
        file["fixed"] = np.array([label.encode() for label in labels])
    for source in ("theirs.npy", "theirs.h5:/fixed"):
        tensor = w.call("load", source)
        for path in ("x.json", "x.h5:/x", "x.npy"):
            w.call("save", tensor, path)
            tensor = w.call("load", path)
        assert np.load("x.npy").tolist() == json.loads(Path("x.json").read_text())["data"] == labels
    tensor = w.call("cast", np.array([1.5, -3e38, 2**-20]), BF16)
    for path in ("x.json", "x.h5:/half"):
        w.call("save", tensor, path)
        assert LIBRARY.lk_tensor_dtype(w.call("load", path)) == BF16
        assert_equal(w.cast(w.call("load", path), F64), w.cast(tensor, F64))
    with h5py.File("x.h5") as file:
        assert list(file["x"].asstr()) == labels


def test_a_null_in_json_is_named(w):
    Path("x.json").write_text('{"dtype": "f32", "shape": [2], "data": [1, null]}')
    with pytest.raises(RefusedError, match="null is no value of f32"):
        w.call("load", "x.json")


X = np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("add", X, X.T), "cannot broadcast [3, 2] to [2, 3]"),
        (("add", X, X.astype("f8")), "cannot combine f32 with f64"),
        (("add", X, None), "lk_tensor_add: a tensor is NULL"),
        (("divide", X.astype("i4"), X.astype("i4")), "needs floating point"),
        (("xor", X, X), "needs integers"),
        (("sum", X, [2], False), "[2, 3] has no axis 2"),
        (("sum", X, [1, -1], False), "axis 1 is named twice"),
        (("max", X[:0], [0], False), "axis 0 of [0, 3] is empty"),
        (("reshape", X, (4, -1)), "cannot reshape [2, 3]"),
        (("zeros", F64, (-2,)), "negative size"),
        (("zeros", F64, (2**40, 2**40)), "too large"),
        (("zeros", F64, (2**43,)), "out of memory"),
        (("matmul", X, X), "cannot multiply [2, 3] by [2, 3]"),
        (("gather", X, 0, np.array([2])), "the index 2 lies outside an axis of size 2"),
        (("gather", X, 0, np.array([2**64 - 1], "u8")), f"the index {2**64 - 1} lies outside"),
        (("gather", X, 0, np.array([2**60 + 1])), f"the index {2**60 + 1} lies outside"),
        (("slice", X, 0, 0, 2, 0), "cannot step by 0"),
        (("cast", X, 99), "99 is not a type"),
        (("load", "none.npy"), "none.npy"),
        (("load", "x.csv"), "FILE.npy, FILE.json or FILE:/dataset"),
    ],
)
def test_a_refusal_names_its_cause(w, call, words):
    with pytest.raises(RefusedError) as refusal:
        w.call(*call)
    assert words in str(refusal.value)


SIGNATURES = {
    "t": [*UNARY, *SMOOTH, "empty_like", "symbol", "detach", "to_dlpack"],
    "tt": [*BINARY, "matmul", "assign"],
    "ttt": ["where"],
    "ti": ["cast", "at"],
    "tii": ["index", "one_hot"],
    "tiiii": ["slice"],
    "ts": ["reshape", "broadcast"],
    "ta": ["permute", "softmax", "is_max"],
    "tab": ["sum", "min", "max", "argmax", "mean", "variance", "log_sum_exp"],
    "tabr": ["norm"],
    "tar": ["standardize", "clip_by_norm"],
    "tr": ["number"],
    "trr": ["clip"],
    "ttaa": ["tensordot"],
    "tit": ["gather"],
    "titt": ["scatter_update", "scatter_add"],
    "is": ["zeros"],
    "isr": ["full"],
    "isi": ["uniform", "normal"],
    "irri": ["linspace"],
}


@pytest.mark.parametrize("signature", SIGNATURES)
def test_nonsense_is_refused_or_harmless(w, signature):
    dice, refusals = Dice(2), 0
    strings = w.call("strings", (ctypes.c_char_p * 2)(b"a", b"b"), (2,))
    odd = [None, strings, w.call("symbol", X), np.zeros((1,) * 8), np.zeros((1,) * 8, "i8")]
    integers = [-(2**63), -9, -2, -1, 0, 0, 1, 1, 2, 3, 13, 2**63 - 1]
    makers = {
        "t": lambda: dice.pick([*odd, *[dice.array(dice.shape(), dice.pick(DTYPES))] * 9]),
        "i": lambda: dice.pick(integers),
        "r": lambda: dice.pick([-1.0, 0.0, 2.0, math.inf, math.nan]),
        "b": lambda: dice.pick([False, True]),
        "s": lambda: tuple(dice.pick(integers) for _ in dice.shape()),
        "a": lambda: [dice.pick([-9, -1, 0, 1, 2]) for _ in dice.shape()],
    }
    for name in SIGNATURES[signature] * (END - FIRST):
        try:
            assert w.call(name, *(makers[kind]() for kind in signature)) or name == "at"
        except RefusedError:
            refusals += 1
    assert refusals > 0


def test_no_function_crashes_on_null():
    class Zeros(ctypes.Structure):  # for what is passed on the stack
        _fields_ = (("words", ctypes.c_int64 * 32),)

    words = ["nm", "-D", "--defined-only", os.environ["LOCKSTEP_LIBRARY"]]
    names = re.findall(r" T (lk_\w+)", subprocess.check_output(words, text=True))
    assert "lk_trainer_step" in names
    crashed = []
    for name in set(names):
        if not (child := os.fork()):
            if name in ("lk_tensor_shape", "lk_trainer_field"):  # a large result needs room
                getattr(LIBRARY, name).restype = Zeros
            getattr(LIBRARY, name)(*[None] * 6, Zeros())
            os._exit(0)
        crashed += [name] * (os.waitpid(child, 0)[1] != 0)
    assert crashed == []
