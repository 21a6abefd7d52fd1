"""Element-wise ops that take options, reductions, and sorting."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import indexing
from .nodes import Expression, UnsupportedError
from .values import (
    Op,
    Operand,
    Value,
    along,
    axis_text,
    concatenate,
    elementwise,
    expand,
    narrow,
    reduce,
    reshape,
    value,
)

Lowering = Callable[..., Any]
Dims = int | Sequence[int] | None

LOG_ADD_EXP = "maximum({0}, {1}) + log1p(exp(-abs(where({0} == {1}, 0, {0} - {1}))))"


def _number(x: Operand) -> Operand:
    return elementwise("{0} * 1", x) if isinstance(x, Value) and x.dtype == torch.bool else x


def cast(op: Op, x: Operand, *_: Any) -> Value:
    """Casts between float types are left to the job."""
    x = value(x)
    if op.dtype == torch.bool:
        return x if x.dtype == torch.bool else elementwise("{0} != 0", x)
    if x.dtype.is_floating_point and not op.dtype.is_floating_point:
        return elementwise("trunc({0})", x)
    return value(_number(x))


def add(sign: str) -> Lowering:
    def lower(op: Op, a: Operand, b: Operand, alpha: float = 1) -> Value:
        if op.dtype == torch.bool:
            return elementwise("{0} | {1}", a, b)
        return elementwise(f"{{0}} {sign} {'{2} * ' * (alpha != 1)}{{1}}", a, b, alpha)

    return lower


def multiply(op: Op, a: Operand, b: Operand) -> Operand:
    return a if isinstance(b, int | float) and b == 1 else elementwise("{0} * {1}", _number(a), b)


def divide(op: Op, a: Operand, b: Operand, rounding: str | None = None) -> Operand:
    if rounding == "trunc" and not op.dtype.is_floating_point:
        return elementwise("({0} - fmod({0}, {1})) // {1}", a, b)
    text = {None: "{0} / {1}", "floor": "{0} // {1}", "trunc": "trunc({0} / {1})"}[rounding]
    return elementwise(text, a, b)


def bitwise_and(op: Op, a: Operand, b: Operand) -> Operand:
    if op.dtype != torch.bool and isinstance(b, int) and b == 1:
        return elementwise("{0} % 2", a)  # which needs no bits
    if op.dtype != torch.bool:
        return elementwise("{0} & {1}", *map(_exact, (a, b)))
    a, b = (x if isinstance(x, Tensor) and x.dtype == torch.bool else cast(op, x) for x in (a, b))
    factors = tuple(f for x in (a, b) for f in getattr(x, "factors", ()) or (x,))
    return replace(elementwise("{0} & {1}", a, b), factors=factors)


def _exact(x: Operand) -> Operand:
    """Integers that come from floats or parameters are reals in a formula, and have no bits."""
    if indexing.may_be_real(value(x).node):
        raise UnsupportedError("its integers are computed from floats or from a constant array")
    return x


def bitwise(of_bools: str, of_integers: str) -> Lowering:
    def lower(op: Op, *operands: Operand) -> Value:
        if op.dtype == torch.bool:
            return elementwise(of_bools, *operands)
        return elementwise(of_integers, *map(_exact, operands))

    return lower


def clamp(op: Op, x: Operand, low: Operand | None, high: Operand | None) -> Value:
    bounds = ", min={1}" * (low is not None) + ", max={2}" * (high is not None)
    return elementwise(f"clip({{0}}{bounds})", x, low, high)


def gelu(op: Op, x: Operand, approximate: str) -> Value:
    return elementwise("gelu_tanh({0})" if approximate == "tanh" else "gelu({0})", x)


def elu(op: Op, x: Operand, alpha: float, scale: float, input_scale: float) -> Value:
    if alpha == scale == input_scale == 1:
        return elementwise("elu({0})", x)
    text = "{2} * where({0} > 0, {0}, {1} * expm1(clip({0}, max=0) * {3}))"
    return elementwise(text, x, alpha, scale, input_scale)


def softplus(op: Op, x: Operand, beta: float, threshold: float) -> Value:
    text = "softplus({0})" if beta == 1 else "softplus({0} * {1}) / {1}"
    text = text if threshold >= 20 else f"where({{0}} * {{1}} > {{2}}, {{0}}, {text})"
    return elementwise(text, x, beta, threshold)


def prelu(op: Op, x: Operand, weight: Operand) -> Value:
    slopes = reshape(weight, (math.prod(value(weight).shape),) + (1,) * (len(op.shape) - 2))
    return elementwise("where({0} > 0, {0}, {1} * {0})", x, slopes)


def _dims(x: Value, dims: Dims) -> list[int]:
    return [dims] if isinstance(dims, int) else list(dims or range(x.ndim))


def reduction(function: str, of: str = "") -> Lowering:
    def lower(op: Op, x: Value, dims: Dims = None, keep: bool = False, *_: Any) -> Value:
        x = elementwise(of, x) if of else x
        return reduce(function, x, _dims(x, dims), keep)

    return lower


def total(function: str) -> Lowering:
    return lambda op, x, *_: reduce(function, x, range(x.ndim), False)


def variance(
    op: Op, x: Value, dims: Dims, correction: float | None, keep: bool, function: str = "var"
) -> Value:
    ddof = 1 if correction is None else correction + 0
    return reduce(function, x, _dims(x, dims), keep, f", ddof={ddof}" * (ddof != 0))


def deviation(op: Op, x: Value, dims: Dims, correction: float | None, keep: bool) -> Value:
    """Its gradient at zero is zero, which that of its decomposition is not."""
    first = x
    for dim in _dims(x, dims):
        first = narrow(first, dim, range(1))
    x = elementwise("{0} - detach({1})", x, first)  # the mean of equal values may be rounded
    return variance(op, x, dims, correction, keep, "std")


def with_mean(spread: Lowering) -> Lowering:
    def lower(op: Op, x: Value, dims: Dims, correction: Any, keep: bool) -> list[Value]:
        return [spread(op, x, dims, correction, keep), reduce("mean", x, _dims(x, dims), keep)]

    return lower


def _scan(parts: list[Value], dim: int, texts: Sequence[str]) -> list[Value]:
    """Each round doubles the run of an entry. A text gets each part's later and earlier run."""
    size = parts[0].shape[dim] if parts[0].ndim else 1
    for run in (2**i for i in range((size - 1).bit_length())):
        pairs = [
            narrow(x, dim, kept) for x in parts for kept in (range(run, size), range(size - run))
        ]
        parts = [
            concatenate([narrow(x, dim, range(run)), elementwise(text, *pairs)], dim)
            for x, text in zip(parts, texts, strict=True)
        ]
    return parts


def cumulative(text: str) -> Lowering:
    return lambda op, x, dim, *_: _scan([x], dim, [text])[0]


def cumulative_extreme(sign: str) -> Lowering:
    """The last of equal values wins, and so does NaN."""
    choice = f"where(({{0}} {sign} {{1}}) | ({{0}} != {{0}}), "

    def lower(op: Op, x: Value, dim: int) -> list[Value]:
        at = expand(indexing.positions(x.shape, dim), x.shape)
        return _scan([x, at], dim, [choice + "{0}, {1})", choice + "{2}, {3})"])

    return lower


def bucketize(op: Op, x: Operand, bounds: Operand, _: bool, right: bool) -> Value:
    passed = elementwise("{0} >= {1}" if right else "{0} > {1}", reshape(x, (*op.shape, 1)), bounds)
    return reduce("sum", passed, [len(op.shape)], False)


def vector_norm(op: Op, x: Value, p: float, dims: Dims, keep: bool, *_: Any) -> Value:
    """Its gradient at zero is zero, which that of its decomposition is not."""
    if p == 2:
        return reduce("norm", x, _dims(x, dims), keep)
    if math.isinf(p):
        return reduce("max" if p > 0 else "min", elementwise("abs({0})", x), _dims(x, dims), keep)
    terms = {0: "{0} != 0", 1: "abs({0})"}.get(int(p) if p % 1 == 0 else -1, "abs({0}) ** {1}")
    x = elementwise("where({0} == 0, detach({0}), {0})", x) if p < 1 and p != 0 else x
    y = reduce("sum", elementwise(terms, x, p), _dims(x, dims), keep)
    root = "where({0} == 0, 0, where({0} == 0, 1, {0}) ** {1})"
    return y if p in (0, 1) else elementwise(root, y, 1 / p)


def distances(op: Op, a: Operand, b: Operand, p: float, *_: Any) -> Value:
    a, b = value(a), value(b)
    rows = reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    differences = elementwise("{0} - {1}", rows, reshape(b, (*b.shape[:-2], 1, *b.shape[-2:])))
    return vector_norm(op, differences, p, differences.ndim - 1, False)


def pair_distances(op: Op, x: Value, p: float) -> Value:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    differences = elementwise("{0} - {1}", *(indexing.index(op, x, [i]) for i in (first, second)))
    return vector_norm(op, differences, p, 1, False)


def along_dim(function: str) -> Lowering:
    def lower(op: Op, x: Value, dim: int, *_: Any) -> Value:
        x = along(x, dim)
        text = f"{function}({{0}}, {axis_text(x, [dim])})"
        return x.like(Expression(x.node.shape, (x.node,), text))

    return lower


def position(function: str) -> Lowering:
    def lower(op: Op, x: Value, dim: int | None, keep: bool) -> Value:
        x = x if dim is not None else reshape(x, (math.prod(x.shape),))
        return reshape(reduce(function, x, [dim or 0], keep), op.shape)

    return lower


def _picked(x: Value, dim: int, at: Value, keep: bool) -> Value:
    chosen = elementwise("where({0} == {1}, {2}, 0)", indexing.positions(x.shape, dim), at, x)
    return reduce("sum", chosen, [dim], keep)


def first_maximum(x: Value, dim: int) -> Value:
    return _picked(x, dim, reduce("argmax", x, [dim], True), False)


def extreme(function: str) -> Lowering:
    """Only the first of equal values gets the gradient."""

    def lower(op: Op, x: Value, dim: int, keep: bool) -> list[Value]:
        at = reduce(function, x, [dim], True)
        return [_picked(x, dim, at, keep), reshape(at, op.shape)]

    return lower


def top(op: Op, x: Value, k: int, dim: int, largest: bool, *_: Any) -> list[Value]:
    keys = elementwise("-{0}", x) if largest else x
    order = narrow(along_dim("argsort")(op, keys, dim), dim, range(k))
    return [indexing.gather(op, x, dim, order), order]


def sort(op: Op, x: Value, *options: Any) -> list[Value]:
    dim, descending = options[-2:]
    return top(op, x, x.shape[dim], dim, descending)


def median(op: Op, x: Value, dim: int, _: bool) -> list[Value]:
    count = (x.shape[dim] + 1) // 2
    lower_half = top(op, x, count, dim, False)
    return [reshape(narrow(y, dim, range(count - 1, count)), op.shape) for y in lower_half]


def total_median(op: Op, x: Value) -> Value:
    """Equal values share the gradient."""
    x = reshape(x, (math.prod(x.shape),))
    middle = median(op, x, 0, False)[0]
    return reduce("max", elementwise("where({0} > {1}, -inf, {0})", x, middle), [0], False)
