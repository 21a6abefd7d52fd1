"""Matmuls. One with a stored weight is a `dense` layer, and any other is an `einsum`."""

import string
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from . import nodes
from .layers import layer, stored
from .nodes import Expression, Node
from .values import (
    Op,
    Operand,
    Value,
    along,
    arranged,
    elementwise,
    ending_in,
    filled,
    permute,
    value,
)

Labels = Sequence[Any]


def contract(given: Sequence[Operand], labels: Sequence[Labels], output: Labels) -> Value:
    """The result's axes come in the order in which a matmul writes them."""
    operands, axes, inputs = list(map(value, given)), [], []
    sizes: dict[Any, int] = {}
    for x, own in zip(operands, labels, strict=True):
        sizes |= {label: max(sizes.get(label, 1), n) for label, n in zip(own, x.shape, strict=True)}
    for x, own in zip(operands, labels, strict=True):
        x = along(x, *(d for d in range(x.ndim) if own[d] not in output and x.shape[d] > 1))
        dims = ending_in(x, [])
        axes.append([own[dim] for dim in dims])
        inputs.append(arranged(x, dims))
    first = axes[::-1] if inputs[-1].per_example and not inputs[0].per_example else axes
    kept = [label for label in dict.fromkeys(x for own in first for x in own) if label in output]
    kept.sort(key=lambda label: not all(label in own for own in axes))
    letters = dict(
        zip(dict.fromkeys(x for own in axes for x in own), string.ascii_letters, strict=False)
    )
    words = ["".join(letters[label] for label in own) for own in [*axes, kept]]
    equation = ",".join(words[:-1]) + "->" + words[-1]
    listed = ", ".join(f"{{{i}}}" for i in range(len(inputs)))
    plain = {"ab,bc->ac": "{0} @ {1}", "ab,cb->ac": "{0} @ {1}.T", "abc,acd->abd": "{0} @ {1}"}
    text = plain.get(equation, f"einsum('{equation}', {listed})")
    node = Expression(tuple(sizes[label] for label in kept), tuple(inputs), text)
    return Value(node, tuple(sizes[label] for label in output), tuple(map(output.index, kept)))


def read_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[Any]], list[Any]]:
    """The labels of the operands and of the output. Those under `...` are negative numbers."""

    def read(word: str, hidden: int) -> list[Any]:
        before, dots, after = word.partition("...")
        return [*before, *range(-hidden if dots else 0, 0), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    hidden = [rank + 3 - len(word) for word, rank in zip(left.split(","), ranks, strict=True)]
    labels = [read(word, count) for word, count in zip(left.split(","), hidden, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return labels, read(right, max(sum(isinstance(x, int) for x in own) for own in labels))


def einsum(op: Op, equation: str, operands: Sequence[Operand], *_: Any) -> Value:
    return contract(operands, *read_equation(equation, [value(x).ndim for x in operands]))


def matmul_equation(left: int, right: int) -> str:
    rows, columns = "i" * (left > 1), "k" * (right > 1)
    return f"...{rows}j,...j{columns}->...{rows}{columns}"


def linear(op: Op, x: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    x, weight = value(x), value(weight)
    is_transposed = weight.dims == (1, 0)
    matrix = stored(permute(weight, (1, 0)) if is_transposed else weight)
    if not matrix or weight.ndim != 2 or not x.node.per_example:
        y = einsum(op, "...j,kj->...k" if weight.ndim == 2 else "...j,j->...", [x, weight])
        return y if bias is None else elementwise("{0} + {1}", y, bias)
    units, dims = weight.shape[0], ending_in(x, [x.ndim - 1])
    vector = stored(bias, (units,))
    node = filled(x, dims)
    options = {"units": units, "bias": vector is not None, "transpose": is_transposed}
    y = x.like(
        layer("dense", (*node.shape[:-1], units), [node], options, weight=matrix, bias=vector), dims
    )
    return y if bias is None or vector else elementwise("{0} + {1}", y, bias)


def bilinear(op: Op, a: Operand, b: Operand, weight: Operand, bias: Operand | None) -> Value:
    y = einsum(op, "...i,kij,...j->...k", [a, weight, b])
    return y if bias is None else elementwise("{0} + {1}", y, bias)


def matmul(op: Op, a: Operand, b: Operand) -> Value:
    a, b = value(a), value(b)
    if b.ndim == 2 and isinstance(b.node, nodes.Parameter):
        return linear(op, a, permute(b, (1, 0)))
    return einsum(op, matmul_equation(a.ndim, b.ndim), [a, b])


def addmm(op: Op, bias: Operand, a: Operand, b: Operand, beta: float, alpha: float) -> Value:
    if beta == alpha == 1:
        return linear(op, a, permute(b, (1, 0)), bias)
    return elementwise(
        "{0} * {1}" + " + {2} * {3}" * (beta != 0), alpha, matmul(op, a, b), beta, bias
    )


def multiply_axis(x: Node, axis: int, matrix: Tensor) -> Node:
    """A constant [new, old] times one axis, which keeps its place."""
    before = string.ascii_lowercase[: len(x.shape)]
    after = before.replace(before[axis], "z")
    shape = (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])
    text = f"einsum('{before},z{before[axis]}->{after}', {{0}}, {{1}})"
    return Expression(shape, (x, filled(value(matrix), [0, 1])), text)
