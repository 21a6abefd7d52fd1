"""PyTorch's tensors, at a batch size of 1, as nodes whose axes may be in another order.

A permutation or an expansion only relabels a node's axes. An op moves data when it needs a certain
order, so a chain of convolutions keeps its channels last. A `dim` is PyTorch's, and an `axis` is a
node's.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import nodes
from .nodes import Expression, Node, Parameter, Shape, UnsupportedError

LONGEST_LITERAL = 8
LARGEST = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class Value:
    node: Node
    shape: Shape
    dims: tuple[int, ...]  # of the node's axes. The tensor is the same all along any other dim
    dtype: Any = torch.float32

    # If it is the `&` of these, so that attention can tell a causal mask from a padding mask.
    factors: tuple[Any, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def varies(self, dim: int) -> bool:
        return dim in self.dims and self.shape[dim] > 1

    def like(self, node: Node, dims: Iterable[int] | None = None) -> "Value":
        """Another node, which gives the sizes of its dims."""
        dims = self.dims if dims is None else tuple(dims)
        sizes = dict(zip(dims, node.shape, strict=True))
        shape = tuple(sizes.get(dim, size) for dim, size in enumerate(self.shape))
        return Value(node, shape, dims, self.dtype)


Operand: TypeAlias = Value | Tensor | float


@dataclass(frozen=True)
class Op:
    """What a lowering knows beside its arguments. The shape and type are its first result's."""

    target: Any
    shape: Shape
    dtype: Any
    draws_in_evaluation: bool = False


def whole(node: Node) -> Value:
    return Value(node, node.shape, tuple(range(len(node.shape))))


def _constant_node(x: Tensor) -> Node:
    shape = tuple(x.shape)
    if not shape:
        return nodes.literal(x.item())
    if len(shape) == 1 and x.dtype != torch.bool and x[0].isfinite() and x[0] == x[0] // 1:
        first = int(x[0])
        if torch.equal(x.double(), torch.arange(first, first + len(x)).double()):
            bounds = f"{first}, " * (first != 0) + str(first + len(x))
            return Expression(shape, text=f"arange({bounds})")
    if x.numel() <= LONGEST_LITERAL:
        return Expression(shape, text=f"array({x.tolist()})")
    if not x.is_floating_point() and x.long().abs().max() > 2**24:
        raise UnsupportedError("it has constant integers above 2^24, which f32 would round")
    x = x if x.dtype == torch.float64 else x.float()
    finite = x.nan_to_num(0, 0, 0)
    node: Node = Parameter(shape, values=finite)
    for name, found in ("inf", x == math.inf), ("-inf", x == -math.inf), ("nan", x.isnan()):
        if found.any():  # which no parameter may hold
            text = f"where({{0}}, {name}, {{1}})"
            node = Expression(shape, (Parameter(shape, values=found.float()), node), text)
    return node


def value(x: Operand) -> Value:
    """A constant loses the dims along which it is the same."""
    if isinstance(x, Value):
        return x
    if not isinstance(x, Tensor):
        return Value(nodes.literal(x), (), (), torch.tensor(x).dtype)
    if x.numel() == 0:
        raise UnsupportedError("it has an empty operand")
    shape = tuple(x.shape)
    dims: list[int] = []
    for dim in reversed(range(x.ndim)):
        if (x == x.narrow(dim, 0, 1)).all():
            x = x.select(dim, 0)
        else:
            dims.insert(0, dim)
    return Value(_constant_node(x), shape, tuple(dims), x.dtype)


def arranged(x: Value, dims: Sequence[int]) -> Node:
    """With these dims as its axes. One along which it is the same has size 1."""
    node, kept = x.node, [dim for dim in x.dims if dim in dims]
    node = nodes.reshaped(node, (x.shape[dim] for dim in kept))
    node = nodes.transposed(node, (kept.index(dim) for dim in dims if dim in kept))
    return nodes.reshaped(node, (x.shape[dim] if dim in kept else 1 for dim in dims))


def filled(x: Value, dims: Sequence[int]) -> Node:
    """The same, with every axis at its full size."""
    return nodes.broadcast(arranged(x, dims), (x.shape[dim] for dim in dims))


def dims_with(dims: Iterable[int], more: Iterable[int]) -> list[int]:
    """Each new dim comes after the nearest lower one."""
    dims = list(dims)
    for dim in sorted(set(more) - set(dims)):
        lower = [other for other in dims if other < dim]
        dims.insert(dims.index(max(lower)) + 1 if lower else 0, dim)
    return dims


def along(x: Operand, *dims: int) -> Value:
    """With an axis for each of these dims."""
    x = value(x)
    order = dims_with(x.dims, dims)
    return x.like(filled(x, order), order)


def long_dims(shape: Shape) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size > 1]


def ending_in(x: Value, last: Sequence[int]) -> list[int]:
    """Its long dims in their present order, but with these at the end."""
    return [dim for dim in x.dims if dim not in last and x.shape[dim] > 1] + list(last)


def permute(x: Operand, order: Sequence[int]) -> Value:
    """Dims beyond the order stay where they are."""
    x = value(x)
    order = [*order, *range(len(order), x.ndim)]
    shape = tuple(x.shape[dim] for dim in order)
    return Value(x.node, shape, tuple(map(order.index, x.dims)), x.dtype)


def expand(x: Operand, shape: Sequence[int]) -> Value:
    x = value(x)
    added = len(shape) - x.ndim
    dims = [dim for dim in x.dims if x.shape[dim] == shape[dim + added]]
    dims_now = tuple(dim + added for dim in dims)
    return Value(arranged(x, dims), tuple(shape), dims_now, x.dtype, x.factors)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of long dims that hold the same elements in the two shapes."""
    runs, before, after = [], long_dims(old), long_dims(new)
    while before:
        a, b = [before.pop(0)], [after.pop(0)]
        while excess := math.prod(old[d] for d in a) - math.prod(new[d] for d in b):
            if excess > 0:
                b.append(after.pop(0))
            else:
                a.append(before.pop(0))
        runs.append((a, b))
    return runs


def reshape(x: Operand, shape: Sequence[int]) -> Value:
    """Moves data only to bring together the dims that it merges."""
    x, shape = value(x), tuple(shape)
    if shape == x.shape:
        return x
    runs = [run for run in _matching_runs(x.shape, shape) if any(map(x.varies, run[0]))]
    runs.sort(key=lambda run: max(x.dims.index(dim) for dim in run[0] if x.varies(dim)))
    dims = tuple(dim for run in runs for dim in run[1])
    node = filled(x, [dim for run in runs for dim in run[0]])
    return Value(nodes.reshaped(node, (shape[dim] for dim in dims)), shape, dims, x.dtype)


def narrow(x: Operand, dim: int, kept: range) -> Value:
    x = value(x)
    if kept == range(x.shape[dim]):
        return x
    if dim in x.dims:
        return x.like(nodes.sliced(x.node, x.dims.index(dim), kept))
    return replace(x, shape=(*x.shape[:dim], len(kept), *x.shape[dim + 1 :]), factors=())


def without(x: Value, node: Node, dropped: Sequence[int]) -> Value:
    """A node that has all of x's axes but those of the dropped dims."""
    rest = [dim for dim in range(x.ndim) if dim not in dropped]
    dims = tuple(rest.index(dim) for dim in x.dims if dim in rest)
    return Value(node, tuple(x.shape[dim] for dim in rest), dims, x.dtype)


def select(x: Operand, dim: int, at: int) -> Value:
    x = value(x)
    node = nodes.selected(x.node, x.dims.index(dim), at % x.shape[dim]) if dim in x.dims else x.node
    return without(x, node, [dim])


def common_dims(operands: Sequence[Value]) -> list[int]:
    """In the order of the operand that would cost most to move."""
    leader = max(operands, key=lambda x: (x.node.per_example, math.prod(x.node.shape)))
    widest = max(operands, key=lambda x: sum(map(x.varies, x.dims)))
    needed = {dim for x in operands for dim in x.dims if x.varies(dim)}
    return dims_with((leader if needed <= set(leader.dims) else widest).dims, needed)


def elementwise(text: str, *operands: Any) -> Value:
    """Broadcasts the operands that the text names."""
    used = sorted({int(index) for index in re.findall(r"{(\d+)}", text)})
    text = re.sub(r"{(\d+)}", lambda match: f"{{{used.index(int(match[1]))}}}", text)
    given = [value(operands[index]) for index in used]
    shape = tuple(torch.broadcast_shapes(*(x.shape for x in given)))
    given = [expand(x, shape) for x in given]
    dims = common_dims(given)
    inputs = []
    for x in given:  # NumPy's broadcasting supplies the leading axes
        first = min((dims.index(dim) for dim in x.dims if dim in dims), default=len(dims))
        if not x.node.per_example:
            first = min((dims.index(dim) for dim in x.dims if x.varies(dim)), default=len(dims))
        inputs.append(arranged(x, dims[first:]))
    sizes = tuple(torch.broadcast_shapes(*(x.shape for x in inputs)))
    return Value(
        Expression(sizes, tuple(inputs), text), shape, tuple(dims[len(dims) - len(sizes) :])
    )


def concatenate(parts: Sequence[Operand], dim: int) -> Value:
    given = [value(x) for x in parts if not isinstance(x, Tensor) or x.numel() > 0]
    if len(given) == 1:
        return given[0]
    dims = dims_with(common_dims(given), [dim])
    inputs = tuple(filled(x, dims) for x in given)
    axis, shape = dims.index(dim), list(inputs[0].shape)
    shape[axis] = sum(x.shape[dim] for x in given)
    listed = ", ".join(f"{{{i}}}" for i in range(len(inputs)))
    text = f"concatenate([{listed}], axis={axis})"
    return given[0].like(Expression(tuple(shape), inputs, text), dims)


def axis_text(x: Value, dims: Iterable[int]) -> str:
    axes = sorted(x.dims.index(dim) for dim in dims)
    return f"axis={axes[0] if len(axes) == 1 else tuple(axes)}"


def reduce(function: str, x: Operand, dims: Sequence[int], keep: bool, more: str = "") -> Value:
    x = value(x)
    if x.ndim == 0:
        return reduce(function, reshape(x, (1,)), [0], False, more)
    reduced = [dim for dim in dims if x.shape[dim] > 1 or dim in x.dims] or dims[:1]
    x = along(x, *reduced)
    text = f"{function}({{0}}, {axis_text(x, reduced)}{', keepdims=True' * keep}{more})"
    shape = tuple(1 if d in dims else x.shape[d] for d in x.dims if keep or d not in dims)
    node = Expression(shape, (x.node,), text)
    return x.like(node) if keep else without(x, node, dims)
