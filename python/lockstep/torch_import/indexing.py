"""Ops that take arrays of indices. Each becomes one `take` or `scatter` of whole rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import nodes
from .nodes import Expression, Layer, Node, Parameter, Shape, UnsupportedError
from .values import (
    Op,
    Operand,
    Value,
    along,
    elementwise,
    expand,
    filled,
    long_dims,
    narrow,
    permute,
    reshape,
    value,
)

OUT_OF_RANGE = -2  # -1 would be padding


def may_be_real(node: Node) -> bool:
    """Whether a formula may hold these whole numbers as reals."""
    return any(
        isinstance(x, Parameter | Layer) or "trunc(" in getattr(x, "text", "")
        for x in nodes.in_order([node])
    )


def positions(shape: Shape, dim: int) -> Tensor:
    """Each element's index along the dim, in a shape that broadcasts."""
    return torch.arange(shape[dim]).reshape((-1,) + (1,) * (len(shape) - dim - 1))


def _take(x: Operand, dim: int, at: Operand) -> Value:
    """The dims of the index take the place of `dim`."""
    x = value(x)
    at = at if isinstance(at, Tensor) else value(at)
    shape = (*x.shape[:dim], *at.shape, *x.shape[dim + 1 :])
    if isinstance(at, Tensor):
        flat = at.flatten().tolist()
        step = flat[1] - flat[0] if len(flat) > 1 else 1
        if not 0 <= min(flat) <= max(flat) < x.shape[dim]:
            raise UnsupportedError("an index is out of range")
        if step > 0 and flat == list(kept := range(flat[0], flat[-1] + 1, step)):
            return reshape(narrow(x, dim, kept), shape)
    x, at = along(x, dim), value(at)
    axis = x.dims.index(dim)
    before, after = (
        [d + (at.ndim - 1) * (d > dim) for d in part]
        for part in (x.dims[:axis], x.dims[axis + 1 :])
    )
    dims = (*before, *(dim + d for d in at.dims), *after)
    text = "take({0}, {1}" + f", axis={axis}" * (axis != 0) + ")"
    node = Expression(tuple(shape[d] for d in dims), (x.node, at.node), text)
    return Value(node, shape, dims, x.dtype)


def _joined(indices: Sequence[Any], sizes: Sequence[int]) -> Any:
    """One index into the merged dims. A part that is out of range must not reach another row."""
    flat = indices[0]
    for at, size in zip(indices[1:], sizes[1:], strict=True):
        if isinstance(flat, Tensor) and isinstance(at, Tensor):
            flat = flat * size + at
        elif isinstance(at, Tensor):
            flat = elementwise("{0} * {1} + {2}", flat, size, at)
        elif isinstance(flat, Tensor) and not flat.any() and sizes[0] == 1 and len(sizes) == 2:
            flat = expand(at, torch.broadcast_shapes(flat.shape, at.shape))
        else:
            text = "where(({2} >= 0) & ({2} < {1}), {0} * {1} + {2}, {3})"
            flat = elementwise(text, flat, size, at, OUT_OF_RANGE)
    return flat


def _as_rows(x: Operand, dims: Sequence[int]) -> Value:
    """With these dims merged in front of the others."""
    x = value(x)
    x = permute(x, [*dims, *(dim for dim in range(x.ndim) if dim not in dims)])
    return reshape(x, (math.prod(x.shape[: len(dims)]), *x.shape[len(dims) :]))


def _restored(x: Value, dims: Sequence[int]) -> Value:
    """Moves the first dims to these places."""
    order = [*dims, *(dim for dim in range(x.ndim) if dim not in dims)]
    return permute(x, [order.index(dim) for dim in range(x.ndim)])


def _read_indices(shape: Shape, indices: Sequence[Any]) -> tuple[list[int], Any, int]:
    """NumPy's advanced indexing: the dims, one index into them, and where its dims end up."""
    listed: list[Any] = []
    for at in indices:
        if at is not None and at.dtype in (torch.bool, torch.uint8):
            if not isinstance(at, Tensor):
                raise UnsupportedError("the size of what a mask selects depends on the data")
            listed += at.nonzero().unbind(1)
        else:
            listed.append(at)
    dims = [dim for dim, at in enumerate(listed) if at is not None]
    wrapped = [
        at.where(at >= 0, at + shape[dim])
        if isinstance(at := listed[dim], Tensor)
        else elementwise("where({0} < 0, {0} + {1}, {0})", at, shape[dim])
        for dim in dims
    ]
    is_adjacent = dims[-1] - dims[0] == len(dims) - 1
    return dims, _joined(wrapped, [shape[dim] for dim in dims]), dims[0] if is_adjacent else 0


def index(op: Op, x: Operand, indices: Sequence[Any]) -> Value:
    dims, at, first = _read_indices(value(x).shape, indices)
    return _restored(_take(_as_rows(x, dims), 0, at), range(first, first + at.ndim))


def index_select(op: Op, x: Operand, dim: int, at: Operand) -> Value:
    return _take(
        x,
        dim,
        at.reshape(-1) if isinstance(at, Tensor) else reshape(at, (math.prod(value(at).shape),)),
    )


def _index_by_rows(shape: Shape, dim: int, given: Operand) -> tuple[list[int], Value]:
    """For gather and scatter. The dims along which the index is the same stay within the rows."""
    at = value(given)
    dims = [dim, *(other for other in range(at.ndim) if other != dim and at.varies(other))]
    for other in set(range(at.ndim)) - set(dims):
        at = narrow(at, other, range(1))
    flat = _joined([at, *(positions(at.shape, d) for d in dims[1:])], [shape[d] for d in dims])
    flat = permute(flat, [*dims, *(d for d in range(at.ndim) if d not in dims)])
    return dims, reshape(flat, flat.shape[: len(dims)])


def _cropped(x: Operand, shape: Shape, but: int = -1) -> Value:
    x = value(x)
    for dim, size in enumerate(shape):
        x = x if dim == but else narrow(x, dim, range(size))
    return x


def gather(op: Op, x: Operand, dim: int, at: Operand, *_: Any) -> Value:
    x = _cropped(x, value(at).shape, dim)
    dims, flat = _index_by_rows(x.shape, dim, at)
    return _restored(_take(_as_rows(x, dims), 0, flat), dims)


def _scatter(rows: Operand, at: Value, size: int, mode: str = "sum") -> Value:
    """The first dims of the rows are those of the index."""
    rows = value(rows)
    lead = long_dims(at.shape)
    rest = [dim for dim in rows.dims if dim >= at.ndim]
    text = f"scatter({{0}}, {{1}}, {size}" + f", mode='{mode}'" * (mode != "sum") + ")"
    inputs = filled(rows, lead + rest), filled(at, lead)
    node = Expression((size, *(rows.shape[dim] for dim in rest)), inputs, text)
    return Value(node, (size, *rows.shape[at.ndim :]), (0, *(dim - at.ndim + 1 for dim in rest)))


def _combined(x: Operand, dims: list[int], at: Value, rows: Value, how: str, own: bool) -> Value:
    """`x` with rows put into its merged dims. `own` says whether what they meet there counts."""
    shape = value(x).shape
    rest = [size for dim, size in enumerate(shape) if dim not in dims]
    size = math.prod(shape[dim] for dim in dims)

    def placed(y: Value) -> Value:
        y = expand(y, (size, *rest))
        return _restored(reshape(y, [*(shape[dim] for dim in dims), *rest]), dims)

    ones = (1,) * len(rest)
    count = placed(_scatter(expand(1.0, at.shape + ones), at, size))
    if how == "replace":  # the last row wins
        numbers = torch.arange(1, math.prod(at.shape) + 1).reshape(at.shape)
        last = elementwise("{0} - 1", _scatter(numbers, at, size, "max"))
        new = placed(_take(_as_rows(rows, range(at.ndim)), 0, last))
        return elementwise("where({0} > 0, {1}, {2})", count, new, x)
    if how == "prod":
        raise UnsupportedError("`scatter` has no product")
    is_zero = isinstance(x, Tensor) and not x.any()
    if how == "amin":
        merged = elementwise("-{0}", _scatter(elementwise("-{0}", rows), at, size, "max"))
    else:
        merged = _scatter(rows, at, size, "max" if how == "amax" else "sum")
    new = placed(merged)
    if is_zero and (how == "sum" or (how != "mean" and not own)):
        return new
    texts = {
        "sum": ("{1}", "{2} + {1}"),
        "mean": ("{1} / maximum({0}, 1)", "({2} + {1}) / ({0} + 1)"),
        "amax": ("{1}", "maximum({2}, {1})"),
        "amin": ("{1}", "minimum({2}, {1})"),
    }
    text = texts[how][own]
    text = text if own and how in ("sum", "mean") else f"where({{0}} > 0, {text}, {{2}})"
    y = elementwise(text, count, new, x)
    if own and how in ("amax", "amin") and value(x).dtype.is_floating_point:
        # All equal values share the gradient evenly, where `maximum` would give x half of it.
        ties = placed(
            _scatter(elementwise("({0} == {1}) * 1.0", rows, _take(merged, 0, at)), at, size)
        )
        text = "where(({0} == {1}) & ~isinf({0}), {0} + ({1} - {0}) / ({2} + 1), {3})"
        y = elementwise(text, new, x, ties, y)
    return y


def scatter(
    op: Op,
    x: Operand,
    dim: int,
    at: Operand,
    source: Operand,
    how: str = "replace",
    own: bool = True,
) -> Value:
    shape = value(at).shape
    if any(size != op.shape[other] for other, size in enumerate(shape) if other != dim):
        raise UnsupportedError("its index does not cover the other dimensions")
    source = _cropped(source, shape) if value(source).ndim else expand(source, shape)
    dims, flat = _index_by_rows(op.shape, dim, at)
    rows = permute(source, [*dims, *(d for d in range(len(shape)) if d not in dims)])
    return _combined(x, dims, flat, rows, how, own)


def scatter_add(op: Op, x: Operand, dim: int, at: Operand, source: Operand) -> Value:
    return scatter(op, x, dim, at, source, "sum")


def index_put(op: Op, x: Operand, indices: Sequence[Any], source: Operand, adds: bool) -> Value:
    mask = indices[-1]
    if (
        mask.dtype == torch.bool
        and all(at is None for at in indices[:-1])
        and math.prod(value(source).shape) == 1
    ):
        mask = reshape(mask, (*mask.shape, *[1] * (len(op.shape) - len(indices) + 1 - mask.ndim)))
        return elementwise(
            f"where({{0}}, {'{2} + ' * adds}{{1}}, {{2}})", mask, reshape(source, ()), x
        )
    dims, at, first = _read_indices(op.shape, indices)
    rest = [size for dim, size in enumerate(op.shape) if dim not in dims]
    rows = expand(source, (*rest[:first], *at.shape, *rest[first:]))
    rows = permute(rows, [*range(first, first + at.ndim), *range(first)])
    return _combined(x, dims, value(at), rows, "sum" if adds else "replace", True)


def masked_scatter(op: Op, x: Operand, mask: Operand, source: Operand) -> Value:
    size = math.prod(op.shape)
    flat = filled(reshape(expand(mask, op.shape), (size,)), [0])
    at = Expression((size,), (flat,), "where({0}, cumsum({0}) - 1, -1)")
    rows = reshape(source, (math.prod(value(source).shape),))
    taken = reshape(_take(rows, 0, Value(at, (size,), (0,))), op.shape)
    return elementwise("where({0}, {1}, {2})", mask, taken, x)
