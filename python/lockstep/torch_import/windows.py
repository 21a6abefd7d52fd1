"""Convolutions, pools and resampling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import indexing, nodes, shapes
from .arithmetic import Lowering, first_maximum
from .layers import layer, stored
from .nodes import Expression, UnsupportedError
from .products import multiply_axis
from .values import Op, Operand, Value, along, elementwise, filled, permute, reduce, reshape, value


def _each(sizes: Sequence[int], rank: int) -> list[int]:
    return list(sizes) * (rank // len(sizes))


def _as_convolution(
    x: Value,
    weight: Value,
    op: Op,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> tuple[Value, Value]:
    """A transposed convolution is a plain one over the input with zeros between its positions."""
    inputs, outputs, *kernel = weight.shape
    for dim, step in enumerate(stride, 2):
        shape, size = x.shape, x.shape[dim]
        x = shapes.padded(
            reshape(x, (*shape[: dim + 1], 1, *shape[dim + 1 :])), {dim + 1: (0, step - 1)}
        )
        x = reshape(x, (*shape[:dim], size * step, *shape[dim + 1 :]))
        reach = dilation[dim - 2] * (kernel[dim - 2] - 1)
        before = reach - padding[dim - 2]
        x = shapes.padded(x, {dim: (before, op.shape[dim] + reach - before - size * step)})
    weight = permute(reshape(weight, (groups, inputs // groups, outputs, *kernel)), (0, 2, 1))
    weight = reshape(weight, (groups * outputs, inputs // groups, *kernel))
    return x, shapes.flip(op, weight, range(2, weight.ndim))


def convolution(op: Op, x: Operand, weight: Operand, bias: Operand | None, *options: Any) -> Value:
    x, weight = value(x), value(weight)
    rank, (is_transposed, groups) = x.ndim - 2, options[3::2]
    stride, padding, dilation, extra = (_each(options[i], rank) for i in (0, 1, 2, 4))
    dims = [0] * (x.shape[0] > 1) + [*range(2, x.ndim), 1]
    shape, vector = tuple(op.shape[dim] for dim in dims), stored(bias)
    has_layer = not is_transposed or (groups == 1 and set(dilation) == {1})
    if stored(weight) and x.shape[0] == 1 and x.node.per_example and has_layer:
        written = {"channels": op.shape[1], "kernel": list(weight.shape[2:])}
        written |= {"stride": stride if max(stride) > 1 else None, "padding": padding}
        written |= (
            {"output_padding": extra} if is_transposed else {"dilation": dilation, "groups": groups}
        )
        kind = f"conv{'_transpose' * is_transposed}{rank}d"
        node: nodes.Node = layer(
            kind,
            shape,
            [filled(x, dims)],
            written | {"bias": vector is not None},
            weight=stored(weight),
            bias=vector,
        )
        bias = None if vector else bias
    else:
        if weight.node.per_example:
            raise UnsupportedError("its weight differs between examples")
        if is_transposed:
            x, weight = _as_convolution(x, weight, op, stride, padding, dilation, groups)
            stride, padding = [1], [0]
        given = (
            ("stride", stride, 1),
            ("padding", padding, 0),
            ("dilation", dilation, 1),
            ("groups", [groups], 1),
        )
        keywords = [
            f", {key}={n[0] if len(set(n)) == 1 else n}"
            for key, n, default in given
            if set(n) != {default}
        ]
        inputs = filled(x, dims), filled(weight, range(weight.ndim))
        node = Expression(shape, inputs, f"conv({{0}}, {{1}}{''.join(keywords)})")
    y = Value(node, op.shape, tuple(dims))
    return (
        y
        if bias is None
        else elementwise("{0} + {1}", y, reshape(bias, (op.shape[1],) + (1,) * rank))
    )


def _on_grid(kind: str, x: Value, sizes: Sequence[int], options: dict[str, Any]) -> Value:
    """A layer that treats its channels alike, so all dims before the grid can be channels."""
    first = x.ndim - len(sizes)
    channels = math.prod(x.shape[:first])
    dims = (*range(1, len(sizes) + 1), 0)
    node = layer(
        kind, (*sizes, channels), [filled(reshape(x, (channels, *x.shape[first:])), dims)], options
    )
    return reshape(Value(node, (channels, *sizes), dims), (*x.shape[:first], *sizes))


def _pool(
    kind: str,
    x: Value,
    sizes: Sequence[int],
    kernel: list[int],
    stride: list[int],
    padding: list[int],
) -> Value:
    """With `ceil_mode` the last window may reach beyond the padding."""
    first = x.ndim - len(kernel)
    after = [
        (n - 1) * s + k - p - size
        for n, s, k, p, size in zip(sizes, stride, kernel, padding, x.shape[first:], strict=True)
    ]
    if any(a > p for a, p in zip(after, padding, strict=True)):
        widths = {first + i: (padding[i], after[i]) for i in range(len(kernel))}
        x, padding = shapes.padded(x, widths, ", constant_values=-inf" * (kind == "max")), [0]
    options = {"kernel": kernel, "stride": stride if stride != kernel else None, "padding": padding}
    return _on_grid(f"{kind}_pool{len(kernel)}d", x, sizes, options)


def max_pool(rank: int) -> Lowering:
    def lower(op: Op, x: Value, kernel: list[int], stride: list[int], *options: Any) -> list[Value]:
        kernel, stride, padding, dilation = (
            _each(n, rank) for n in (kernel, stride or kernel, *options[:2])
        )
        sizes, first = op.shape[-rank:], x.ndim - rank
        if max(dilation) == 1:
            return [_pool("max", x, sizes, kernel, stride, padding)]
        axes = enumerate(zip(sizes, kernel, stride, padding, dilation, strict=True), first)
        for dim, (n, k, s, p, d) in reversed(list(axes)):
            x = shapes.padded(
                x,
                {dim: (p, (n - 1) * s + (k - 1) * d + 1 - p - x.shape[dim])},
                ", constant_values=-inf",
            )
            x = _window_maxima(op, x, dim, torch.arange(n)[:, None] * s + torch.arange(k) * d)
        return [x]

    return lower


def _window_maxima(op: Op, x: Value, dim: int, windows: Tensor) -> Value:
    """Going from the last dim to the first finds the first of equal values, as PyTorch does."""
    return first_maximum(indexing.index(op, x, [*[None] * dim, windows]), dim + 1)


def avg_pool(rank: int) -> Lowering:
    def lower(op: Op, x: Value, *options: Any) -> Value:
        kernel, stride, padding = (
            _each(n, rank) for n in (options[0], options[1] or options[0], options[2])
        )
        y = _pool("avg", x, op.shape[-rank:], kernel, stride, padding)
        # The layer divides by the whole window. PyTorch's divisor follows from its result on ones.
        ones = torch.ones((1, *x.shape[-rank:]), dtype=torch.float64)
        factors = (
            op.target(ones, *options)[0] * math.prod(kernel) / op.target(ones, *options[:-1], 1)[0]
        )
        return (
            y
            if torch.allclose(factors, factors.new_ones(()), 1e-12, 0)
            else elementwise("{0} * {1}", y, factors)
        )

    return lower


def adaptive_pool(kind: str) -> Lowering:
    def lower(op: Op, x: Value, sizes: Sequence[int]) -> Any:
        grid = range(x.ndim - len(sizes), x.ndim)
        if all(x.shape[dim] % op.shape[dim] == 0 for dim in grid):
            kernel = [x.shape[dim] // op.shape[dim] for dim in grid]
            if kind == "avg" and max(sizes) == 1:
                return reduce("mean", x, grid, True)
            y = _pool(kind, x, sizes, kernel, kernel, [0] * len(sizes)) if max(kernel) > 1 else x
            return y if kind == "avg" else [y]
        if kind == "avg":
            return resample(len(sizes))(op, x, sizes)
        for dim in reversed(grid):
            steps, size = torch.arange(op.shape[dim] + 1), op.shape[dim]
            starts, ends = steps[:-1] * x.shape[dim] // size, -(-steps[1:] * x.shape[dim] // size)
            windows = starts[:, None] + torch.arange(int((ends - starts).max()))
            x = _window_maxima(op, x, dim, windows.minimum(ends[:, None] - 1))
        return [x]

    return lower


def _axis_matrix(op: Op, size: int, axis: int, rank: int, options: Sequence[Any]) -> Tensor:
    """[new, old]: what the op does along one axis of the grid, from its result on unit vectors."""
    shape = [size if i == axis else 1 for i in range(rank)]
    probe = torch.eye(size, dtype=torch.float64).reshape(size, 1, *shape)
    probe = probe.repeat(1, 1, *(1 if i == axis else 2 for i in range(rank)))

    def alone(sizes: list[Any]) -> list[Any]:
        """The other axes keep their size of 2: antialiasing mishandles a size of 1."""
        return [n if i == axis else 1.0 if isinstance(n, float) else 2 for i, n in enumerate(sizes)]

    y = op.target(probe, *(alone(x) if isinstance(x, list) else x for x in options))
    return y[(slice(None), 0, *(slice(None) if i == axis else 0 for i in range(rank)))].T


def resample(rank: int) -> Lowering:
    """Any op that is linear along each axis of the grid."""

    def lower(op: Op, x: Value, *options: Any) -> Value:
        first = x.ndim - rank
        matrices = [_axis_matrix(op, x.shape[first + i], i, rank, options) for i in range(rank)]
        factors = [len(m) // m.shape[1] for m in matrices]
        for mode in ("nearest", "linear") if min(factors) > 0 and x.node.per_example else ():
            if all(
                _is_upsampling(m, factor, mode) for m, factor in zip(matrices, factors, strict=True)
            ):
                written = {"factor": factors, "mode": mode}
                return _on_grid("upsample", x, op.shape[first:], written) if max(factors) > 1 else x
        for dim, matrix in enumerate(matrices, first):
            if ((matrix == 0) | (matrix == 1)).all():
                x = indexing.index_select(op, x, dim, matrix.argmax(1))
            else:
                x = along(x, dim)
                x = x.like(multiply_axis(x.node, x.dims.index(dim), matrix))
        return x

    return lower


def _is_upsampling(matrix: Tensor, factor: int, mode: str) -> bool:
    units = torch.eye(matrix.shape[1], dtype=torch.float64)[None]
    wanted = torch.nn.functional.interpolate(units, scale_factor=factor, mode=mode)[0].T
    return bool(wanted.shape == matrix.shape and torch.allclose(wanted, matrix, 0, 1e-12))
