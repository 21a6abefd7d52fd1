"""`x[mask]`, whose size depends on data, as graph networks use it to drop edges.

The selection keeps all its rows, and remembers which are real. That is exact as long as each row is
treated on its own, until a scatter sends the others to a spare row. Any other use is refused.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .nodes import UnsupportedError
from .table import overload
from .values import Operand, Value, concatenate, elementwise, expand, reshape, value

REFUSAL = "it uses a size that depends on data; use torch.where"


def _ops(names: str) -> set[Any]:
    return set(map(overload, names.split()))


OF_SIZES = _ops("view expand full empty.memory_format")
BY_ROW = OF_SIZES | _ops(
    "alias clone _to_copy copy detach full_like empty_like unsqueeze squeeze.dim squeeze.dims "
    "permute select.int slice.Tensor split_with_sizes cat index.Tensor index_select gather "
    "sum.dim_IntList mean.dim linear layer_norm embedding native_dropout"
)
SCATTERS = _ops("scatter.src scatter.value scatter_add scatter_reduce.two index_put")


def _shape(node: Any) -> Sequence[Any]:
    fake = node.meta.get("val")
    fake = fake[0] if isinstance(fake, list | tuple) and fake else fake
    return fake.shape if isinstance(fake, Tensor) else ()


class Selections:
    def __init__(self) -> None:
        self.rows: dict[Any, Operand] = {}  # for each size: which rows are real
        self.origins: dict[Any, Any] = {}  # of those, since equal sizes must mean the same rows
        self.known: dict[Any, int] = {}  # sizes that depend only on constants

    def _expression(self, size: Any) -> Any:
        """A number, unless it depends on data."""
        if not isinstance(size, torch.SymInt):
            return size
        found = size.node.expr.subs(self.known)
        return found if found.free_symbols else int(found)

    def is_open(self, size: Any) -> bool:
        return isinstance(size, torch.SymInt) and not isinstance(self._expression(size), int)

    def open_dims(self, node: Any) -> dict[int, Any]:
        """The dims whose sizes depend on data, with the expressions for those."""
        return {dim: self._expression(n) for dim, n in enumerate(_shape(node)) if self.is_open(n)}

    def _strides(self, node: Any) -> list[str]:
        """How many elements each row of a selection has."""
        return [str(math.prod(_shape(node)[dim + 1 :])) for dim in self.open_dims(node)]

    def learn(self, fake: Any, real: Any) -> None:
        """Export does not know what a constant holds, and so how much a constant mask selects."""
        pairs = (
            zip(fake.shape, real.shape, strict=True) if isinstance(real, Tensor) else [(fake, real)]
        )
        for size, found in pairs:
            if self.is_open(size) and size.node.expr.is_symbol and size.node.expr not in self.rows:
                self.known[size.node.expr] = found

    def shape(self, fake: Tensor) -> tuple[int, ...]:
        """With all rows."""
        return tuple(map(self.size, fake.shape))

    def size(self, size: Any) -> int:
        if isinstance(size := self._expression(size), int):
            return size
        if size not in self.rows:
            raise UnsupportedError(REFUSAL)
        return value(self.rows[size]).shape[0]

    def _note(self, size: Any, origin: Any, rows: Operand) -> None:
        if self.origins.setdefault(size, origin) != origin:
            raise UnsupportedError(REFUSAL)
        self.rows.setdefault(size, rows)

    def select(self, node: Any, x: Operand, indices: Sequence[Any]) -> Operand | None:
        """The result of an `index`, if that is a selection by one mask."""
        *others, mask = node.args[1]
        masks = [at for at in indices if at is not None and at.dtype == torch.bool]
        if (
            masks
            and all(isinstance(at, Tensor) for at in masks)
            and not self.open_dims(node.args[0])
        ):
            probes = [
                at if at is None or isinstance(at, Tensor) else torch.zeros(at.shape).long()
                for at in indices
            ]
            self.learn(
                node.meta["val"], node.target(torch.zeros(()).expand(value(x).shape), probes)
            )
        if not isinstance(indices[-1], Value) or indices[-1].dtype != torch.bool:
            return None
        if any(at is not None for at in others) or self.open_dims(mask) or len(_shape(mask)) > 1:
            raise UnsupportedError(REFUSAL)
        for size in self.open_dims(node).values():
            self._note(size, mask, indices[-1])
        return x

    def check(self, node: Any, arguments: Sequence[Any]) -> None:
        """Fails unless the op treats each row of a selection on its own."""
        inputs, target = node.all_input_nodes, node.target
        sizes = {size for x in inputs for size in self.open_dims(x).values()}
        takes_size = any(self.is_open(x.meta.get("val")) for x in inputs)
        if takes_size and (target not in OF_SIZES or not self.open_dims(node)):
            raise UnsupportedError(REFUSAL)
        if not sizes or target in SCATTERS:
            return
        named = {
            x.name: given for x, given in zip(target._schema.arguments, arguments, strict=True)
        }
        dims: Any = named.get("dim", ())
        dims = [dims] if isinstance(dims, int) else dims or ()
        if target is overload("cat") and dims[0] in self.open_dims(node):
            parts = [(x, self.open_dims(x).get(dims[0])) for x in node.args[0]]
            rows = [
                expand(True, (self.size(_shape(x)[dims[0]]),)) if size is None else self.rows[size]
                for x, size in parts
            ]
            origin = [self.size(_shape(x)[dims[0]]) if size is None else size for x, size in parts]
            self._note(self.open_dims(node)[dims[0]], origin, concatenate(rows, 0))
            return
        first = self.open_dims(node.args[0]) if isinstance(node.args[0], Node) else {}
        if target is overload("index.Tensor"):
            dims = [dim for dim, at in enumerate(node.args[1]) if at is not None]
        elif target is overload("layer_norm"):
            dims = range(len(_shape(node)) - len(arguments[1]), len(_shape(node)))
        elif target is overload("view") and self._strides(node) != self._strides(node.args[0]):
            raise UnsupportedError(REFUSAL)
        elif target is overload("unsqueeze"):
            dims = ()
        is_by_row = target in BY_ROW or torch.Tag.pointwise in target.tags
        if not is_by_row or set(dims) & set(first) or sizes - set(self.open_dims(node).values()):
            raise UnsupportedError(REFUSAL)

    def spare_row(self, node: Any, arguments: list[Any]) -> int | None:
        """For a scatter of a selection, gives its target one more row along the returned dim."""
        if node.target not in SCATTERS or not any(map(self.open_dims, node.all_input_nodes)):
            return None
        is_put = node.target is overload("index_put")
        if self.open_dims(node.args[0]) or (
            is_put and any(at is not None for at in node.args[1][:-1])
        ):
            raise UnsupportedError(REFUSAL)
        dim = len(node.args[1]) - 1 if is_put else arguments[1]
        x, source = arguments[0], node.args[1][-1] if is_put else node.args[2]
        at, size = value(arguments[1][-1] if is_put else arguments[2]), x.shape[dim]
        if is_put:  # which takes negative indices
            at = elementwise("where({0} < 0, {0} + {1}, {0})", at, size)
        at = elementwise("where({0} == {1}, -2, {0})", at, size)  # still out of range
        for open_dim, rows in self.open_dims(source).items():
            real = reshape(self.rows[rows], (at.shape[open_dim], *[1] * (at.ndim - open_dim - 1)))
            at = elementwise("where({0}, {1}, {2})", real, at, size)
        spare = torch.zeros((*x.shape[:dim], 1, *x.shape[dim + 1 :]), dtype=x.dtype)
        arguments[0] = (
            torch.cat([x, spare], dim) if isinstance(x, Tensor) else concatenate([x, spare], dim)
        )
        arguments[1 if is_put else 2] = [*[None] * dim, at] if is_put else at
        return dim
