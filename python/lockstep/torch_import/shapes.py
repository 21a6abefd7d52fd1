"""Ops that move elements, whatever their values."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import indexing, values
from .arithmetic import Lowering, cast
from .nodes import Expression
from .values import Op, Operand, Value, along, axis_text, concatenate, narrow, value


def same(op: Op, x: Operand, *_: Any) -> Operand:
    return x


def reshape(op: Op, x: Value, *_: Any) -> Value:
    return values.reshape(x, op.shape)


def expand(op: Op, x: Value, *_: Any) -> Value:
    return values.expand(x, op.shape)


def permute(op: Op, x: Value, order: Sequence[int]) -> Value:
    return values.permute(x, order)


def select(op: Op, x: Value, dim: int, at: int) -> Value:
    return values.select(x, dim, at)


def copy(op: Op, target: Operand, source: Operand, *_: Any) -> Value:
    return values.expand(cast(op, source), op.shape)


def cat(op: Op, parts: Sequence[Operand], dim: int) -> Value:
    return concatenate(parts, dim)


def cut(op: Op, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return narrow(x, dim, range(x.shape[dim])[start:end:step])


def split(op: Op, x: Value, sizes: Sequence[int], dim: int) -> list[Value | None]:
    ends = itertools.accumulate(sizes)
    return [
        narrow(x, dim, range(e - n, e)) if n else None for n, e in zip(sizes, ends, strict=True)
    ]


def repeat(op: Op, x: Value, counts: Sequence[int]) -> Value:
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    x = values.reshape(x, [n for size in sizes for n in (1, size)])
    x = values.expand(x, [n for pair in zip(counts, sizes, strict=True) for n in pair])
    return values.reshape(x, op.shape)


def flip(op: Op, x: Value, dims: Sequence[int]) -> Value:
    if not (dims := [dim for dim in dims if x.varies(dim)]):
        return x
    return x.like(Expression(x.node.shape, (x.node,), f"flip({{0}}, {axis_text(x, dims)})"))


def roll(op: Op, x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        flat = values.reshape(x, (math.prod(x.shape),))
        return values.reshape(roll(op, flat, shifts, [0]), x.shape)
    pairs = [(n, x.dims.index(dim)) for n, dim in zip(shifts, dims, strict=True) if x.varies(dim)]
    if not pairs:
        return x
    moves, axes = pairs[0] if len(pairs) == 1 else zip(*pairs, strict=True)
    return x.like(Expression(x.node.shape, (x.node,), f"roll({{0}}, {moves}, axis={axes})"))


def padded(x: Value, widths: dict[int, tuple[int, int]], options: str = "") -> Value:
    """By a pair for each of some dims. A negative width crops."""
    grown = {dim: (max(a, 0), max(b, 0)) for dim, (a, b) in widths.items() if max(a, b) > 0}
    if grown:
        x = along(x, *grown)
        pairs = [grown.get(dim, (0, 0)) for dim in x.dims]
        shape = tuple(size + sum(pair) for size, pair in zip(x.node.shape, pairs, strict=True))
        x = x.like(Expression(shape, (x.node,), f"pad({{0}}, {pairs}{options})"))
    for dim, (before, after) in widths.items():
        x = narrow(x, dim, range(max(-before, 0), x.shape[dim] + min(after, 0)))
    return x


def pad(mode: str) -> Lowering:
    def lower(op: Op, x: Value, widths: Sequence[int], filler: float = 0) -> Value:
        pairs = {
            x.ndim - 1 - i: (widths[2 * i], widths[2 * i + 1]) for i in range(len(widths) // 2)
        }
        options = f", mode='{mode}'" * (mode != "constant")
        return padded(x, pairs, options + f", constant_values={filler}" * (filler != 0))

    return lower


def slice_scatter(
    op: Op, x: Operand, part: Operand, dim: int, start: int | None, end: int | None, step: int
) -> Operand:
    x, size = value(x), op.shape[dim]
    kept = range(size)[start:end:step]
    if not kept:
        return x
    if step > 1:
        sources = torch.arange(size)
        sources[start:end:step] = size + torch.arange(len(kept))
        return indexing.index_select(op, concatenate([x, part], dim), dim, sources)
    before, after = (
        [narrow(x, dim, r)] if r else [] for r in (range(kept[0]), range(kept[-1] + 1, size))
    )
    return concatenate([*before, part, *after], dim)


def select_scatter(op: Op, x: Operand, part: Operand, dim: int, at: int) -> Operand:
    part = values.reshape(part, (*op.shape[:dim], 1, *op.shape[dim + 1 :]))
    at %= op.shape[dim]
    return slice_scatter(op, x, part, dim, at, at + 1, 1)


def rearrange(op: Op, x: Value, *options: Any) -> Value:
    """Any other such op, by running it on the positions of the elements."""
    positions: Tensor = op.target(torch.arange(math.prod(x.shape)).reshape(x.shape), *options)
    return indexing.index(op, values.reshape(x, (math.prod(x.shape),)), [positions])


def unfold(op: Op, x: Value, dim: int, size: int, step: int) -> Value:
    y = indexing.index(op, x, [*[None] * dim, torch.arange(x.shape[dim]).unfold(0, size, step)])
    return values.permute(y, [*range(dim + 1), *range(dim + 2, y.ndim), dim + 1])
