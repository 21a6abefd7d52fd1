"""Complex numbers, as a last dim of 2, and Fourier transforms, as matmuls.

A transform is put off until its values are needed. Until then, slicing, shifting and padding the
spectrum only change its matrices. So a neural operator computes just the modes that it keeps.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from . import nodes, products, shapes
from .arithmetic import Lowering, reduction
from .values import (
    Op,
    Operand,
    Value,
    along,
    concatenate,
    elementwise,
    expand,
    filled,
    reshape,
    select,
    value,
)


@dataclass(frozen=True)
class Complex:
    source: Value
    is_real: bool = False  # the source has no dim of parts
    matrices: dict[int, Tensor] = field(default_factory=dict)  # [new, old], to apply along dims

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = self.source.shape if self.is_real else self.source.shape[:-1]
        return tuple(
            len(self.matrices[d]) if d in self.matrices else n for d, n in enumerate(sizes)
        )

    @functools.cached_property
    def pair(self) -> Value:
        return (
            _transformed(self, None)
            if self.matrices or not self.is_real
            else _stack(self.source, 0.0)
        )

    def then(self, dim: int, matrix: Tensor) -> "Complex":
        matrix = matrix.to(torch.complex128)
        product = matrix @ self.matrices[dim] if dim in self.matrices else matrix
        return replace(self, matrices=self.matrices | {dim: product})


def _transformed(z: Complex, real_dim: int | None) -> Value:
    """Applies the matrices. After that of `real_dim`, which comes last, only the real part is kept.

    Each matmul reads an axis and the parts beside it, and writes the parts beside the next axis.
    """
    if not z.matrices:
        return z.source
    x = along(reshape(z.source, (*z.source.shape, 1)) if z.is_real else z.source, *z.matrices)
    parts = x.ndim - 1
    shrinks = math.prod(z.shape) < math.prod(x.shape[:-1])
    order = sorted(
        z.matrices, key=lambda d: (d == real_dim, x.dims.index(d) * (-1 if shrinks else 1))
    )
    for dim, following in zip(order, [*order[1:], None], strict=True):
        m = z.matrices[dim]
        blocks = torch.stack(
            [torch.stack([m.real, -m.imag], -1), torch.stack([m.imag, m.real], -1)]
        )
        blocks = blocks[
            : 1 if dim == real_dim else 2, :, :, : x.shape[parts]
        ]  # [parts, new, old, parts]
        others = [d for d in x.dims if d != parts and (d in z.matrices or x.shape[d] > 1)]
        at = others.index(dim)
        before, after = others[:at], others[at + 1 :]
        read = [parts, dim] if parts in x.dims[: x.dims.index(dim)] else [dim, parts]
        written = [dim, parts] if following in after else [parts, dim]
        blocks = blocks.transpose(2, 3) if read[0] == parts else blocks
        blocks = blocks.transpose(0, 1) if written[0] == dim else blocks
        outer, inner = ([x.shape[d] for d in part] for part in (before, after))
        flat = nodes.reshaped(
            filled(x, before + read + after), (*outer, math.prod(blocks.shape[2:]), *inner)
        )
        y = products.multiply_axis(flat, at, blocks.flatten(2).flatten(0, 1))
        x = x.like(nodes.reshaped(y, (*outer, *blocks.shape[:2], *inner)), before + written + after)
    return x


def as_complex(x: Any) -> Complex:
    if isinstance(x, Complex):
        return x
    x = torch.tensor(x, dtype=torch.complex128) if isinstance(x, complex) else x
    if isinstance(x, Tensor) and x.is_complex():
        return Complex(value(torch.view_as_real(x.resolve_conj())))
    return Complex(value(x), is_real=True)


def _stack(real: Operand, imaginary: Operand) -> Value:
    both = [value(real), value(imaginary)]
    shape = torch.broadcast_shapes(*(x.shape for x in both))
    return concatenate([reshape(expand(x, shape), (*shape, 1)) for x in both], len(shape))


def _parts(x: Any) -> list[Value]:
    pair = as_complex(x).pair
    return [select(pair, pair.ndim - 1, part) for part in (0, 1)]


def _dft(size: int, sign: int, normalization: int) -> Tensor:
    steps = torch.arange(size)
    angles = (steps[:, None] * steps % size).double() * (sign * 2 * math.pi / size)
    return torch.polar(torch.full_like(angles, size ** (-normalization / 2)), angles)


def fft(op: Op, x: Any, dims: Sequence[int], normalization: int, forward: bool) -> Complex:
    z = as_complex(x)
    for dim in dims:
        z = z.then(dim, _dft(z.shape[dim], -1 if forward else 1, normalization)[: op.shape[dim]])
    return z


def rfft(op: Op, x: Value, dims: Sequence[int], normalization: int, _: bool) -> Complex:
    return fft(op, x, dims, normalization, True)


def irfft(op: Op, x: Any, dims: Sequence[int], normalization: int, size: int) -> Value:
    z = fft(op, x, dims[:-1], normalization, False)
    frequencies = torch.arange(z.shape[dims[-1]])
    counts = torch.where(2 * frequencies % size == 0, 1, 2) * (
        2 * frequencies <= size
    )  # with conjugates
    z = z.then(dims[-1], _dft(size, 1, normalization)[:, frequencies % size] * counts)
    return reshape(_transformed(z, dims[-1]), op.shape)


def view_as_real(op: Op, x: Complex) -> Value:
    return x.pair


def view_as_complex(op: Op, x: Value) -> Complex:
    return Complex(x)


def of_parts(real: str, imaginary: str) -> Lowering:
    """Of real operands."""
    return lambda op, *x: Complex(_stack(elementwise(real, *x), elementwise(imaginary, *x)))


def function(real: str, imaginary: str | None = None) -> Lowering:
    """{0} and {1} are the parts of the first operand, and {2} and {3} those of the second."""

    def lower(op: Op, *operands: Any) -> Any:
        parts = [part for x in operands for part in _parts(x)]
        return of_parts(real, imaginary)(op, *parts) if imaginary else elementwise(real, *parts)

    return lower


def scaled(sign: str, general: Lowering) -> Lowering:
    """`*` or `/`, which for a real second operand acts on each part."""

    def lower(op: Op, a: Any, b: Any) -> Any:
        a, b = as_complex(a), as_complex(b)
        a, b = (b, a) if sign == "*" and a.is_real and not a.matrices else (a, b)
        if not b.is_real or b.matrices:
            return general(op, a, b)
        return Complex(elementwise(f"{{0}} {sign} {{1}}", a.pair, reshape(b.source, (*b.shape, 1))))

    return lower


def by_parts(lowering: Lowering, operands: int = 1) -> Lowering:
    """An op that is linear in its first operands, and leaves a further last dim alone."""

    def lower(op: Op, *arguments: Any) -> Any:
        pairs = [
            [as_complex(y).pair for y in x] if isinstance(x, list) else as_complex(x).pair
            for x in arguments[:operands]
        ]
        y = lowering(
            replace(op, shape=(*op.shape, 2), dtype=torch.float32), *pairs, *arguments[operands:]
        )
        return [x and Complex(x) for x in y] if isinstance(y, list) else Complex(y)

    return lower


def linear_reduction(name: str) -> Lowering:
    return lambda op, z, dims, *rest: by_parts(reduction(name))(
        op, z, dims or range(len(z.shape)), *rest
    )


def cast(op: Op, x: Any, *_: Any) -> Any:
    return as_complex(x) if op.dtype.is_complex else _parts(x)[0]


def copy(op: Op, target: Any, source: Any, *_: Any) -> Any:
    z = cast(op, source)
    return (
        z
        if z.shape == op.shape
        else (by_parts(shapes.expand) if op.dtype.is_complex else shapes.expand)(op, z)
    )


def pad(op: Op, z: Complex, widths: list[int], filler: float) -> Any:
    if filler != 0:
        raise nodes.UnsupportedError("it pads complex numbers with other than zeros")
    if not z.matrices:
        return by_parts(shapes.pad("constant"))(op, z, [0, 0, *widths])
    for i in range(len(widths) // 2):
        dim = len(z.shape) - 1 - i
        if pair := widths[2 * i : 2 * i + 2] if any(widths[2 * i : 2 * i + 2]) else None:
            z = z.then(dim, op.target(torch.eye(z.shape[dim]), pair).T)
    return z


def cut(op: Op, z: Complex, dim: int, start: int | None, end: int | None, step: int) -> Any:
    if op.shape == z.shape:
        return z
    if dim in z.matrices:
        return z.then(dim, torch.eye(z.shape[dim])[start:end:step])
    return by_parts(shapes.cut)(op, z, dim, start, end, step)


def roll(op: Op, z: Complex, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    if not dims:
        flat = by_parts(shapes.reshape)(replace(op, shape=(math.prod(op.shape),)), z)
        return by_parts(shapes.reshape)(op, by_parts(shapes.roll)(op, flat, shifts, [0]))
    if not set(dims) <= set(z.matrices):
        return by_parts(shapes.roll)(op, z, shifts, dims)
    for shift, dim in zip(shifts, dims, strict=True):
        z = z.then(dim, torch.eye(z.shape[dim]).roll(shift, 0))
    return z


def slice_scatter(
    op: Op, x: Any, part: Any, dim: int, start: int | None, end: int | None, step: int
) -> Any:
    part = as_complex(part)
    if part.shape == op.shape:
        return part
    if isinstance(x, Tensor) and not x.any() and dim > 1:  # the dims of a grid
        return part.then(dim, torch.eye(op.shape[dim])[:, start:end:step])
    return by_parts(shapes.slice_scatter, 2)(op, x, part, dim, start, end, step)


def einsum(op: Op, equation: str, operands: Sequence[Any], *_: Any) -> Complex:
    """One real contraction gives the four products of two operands' parts."""
    given = [as_complex(x) for x in operands]
    labels, output = products.read_equation(equation, [len(z.shape) for z in given])
    y, own = given[0].pair, labels[0]
    if len(given) == 1:
        return Complex(products.contract([y], [[*own, "re"]], [*output, "re"]))
    for i in range(1, len(given)):
        needed = {*output, *(label for later in labels[i + 1 :] for label in later)}
        kept = (
            output
            if i + 1 == len(given)
            else [x for x in dict.fromkeys(own + labels[i]) if x in needed]
        )
        four = products.contract(
            [y, given[i].pair], [[*own, "left"], [*labels[i], "right"]], [*kept, "left", "right"]
        )
        terms = [select(select(four, len(kept), a), len(kept), b) for a in (0, 1) for b in (0, 1)]
        y, own = of_parts("{0} - {3}", "{1} + {2}")(op, *terms).pair, kept
    return Complex(y)


def matmul(op: Op, a: Any, b: Any) -> Complex:
    return einsum(op, products.matmul_equation(len(a.shape), len(b.shape)), [a, b])
