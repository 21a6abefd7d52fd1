"""The converted model as a graph. Every shape here is that of one example's array in Lockstep."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int, ...]


class UnsupportedError(Exception):
    """Why an op cannot be lowered. The caller adds the op and its module."""


@dataclass(eq=False)
class Node:
    shape: Shape
    inputs: tuple["Node", ...] = ()
    module: str | None = field(default=None, init=False)  # the path of the one that made it
    op: str = field(default="", init=False)
    per_example: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.per_example = isinstance(self, Field | Layer | Draw) or any(
            x.per_example for x in self.inputs
        )


@dataclass(eq=False)
class Field(Node):
    name: str = ""


@dataclass(eq=False)
class Parameter(Node):
    """One without names is a constant that no state_dict has."""

    values: Any = None
    names: tuple[str, ...] = ()
    frozen: bool = True


@dataclass(eq=False)
class Layer(Node):
    type: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)


@dataclass(eq=False)
class Expression(Node):
    """In its text, {0} stands for the first input."""

    text: str = ""


class Draw(Expression):
    is_mask = False  # a dropout has taken its place


@dataclass(eq=False)
class View(Expression):
    """It only selects and moves elements, as `apply` does to a tensor."""

    apply: Callable[[Tensor], Tensor] = torch.clone


class Reshape(View):
    pass


def literal(number: Any) -> Expression:
    return Expression((), text=repr(number))


def _index_text(parts: Sequence[str]) -> str:
    parts = list(parts)
    while parts[-1] == ":":
        parts.pop()
    return "{0}[" + ", ".join(parts) + "]"


def reshaped(x: Node, shape: Iterable[int]) -> Node:
    shape = tuple(shape)
    x = x.inputs[0] if isinstance(x, Reshape) else x
    if shape == x.shape:
        return x
    text = f"reshape({{0}}, {shape})"
    if x.shape and [n for n in shape if n != 1] == [n for n in x.shape if n != 1]:
        # Indexing names no size, so the formula still takes examples of other shapes.
        parts, old, new = [], list(x.shape), list(shape)
        while old or new:
            parts.append(":" if old[:1] == new[:1] else "0" if old[:1] == [1] else "None")
            old, new = old[parts[-1] != "None" :], new[parts[-1] != "0" :]
        text = _index_text(parts)
    return Reshape(shape, (x,), text, lambda t: t.reshape(shape))


def transposed(x: Node, order: Iterable[int]) -> Node:
    order = tuple(order)
    shape = tuple(x.shape[axis] for axis in order)
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return reshaped(x, shape)
    text = "{0}.T" if order == (1, 0) else f"transpose({{0}}, {order})"
    return View(shape, (x,), text, lambda t: t.permute(order))


def sliced(x: Node, axis: int, kept: range) -> Node:
    size = x.shape[axis]
    if kept == range(size):
        return x
    shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
    step = kept.step if len(kept) > 1 else 1
    text = f"{kept[0] or ''}:{kept[-1] + 1 if kept[-1] + step < size else ''}"
    text = _index_text([":"] * axis + [text + f":{step}" * (step > 1)])
    index = (slice(None),) * axis + (slice(kept[0], kept[-1] + 1, step),)
    return View(shape, (x,), text, lambda t: t[index])


def selected(x: Node, axis: int, at: int) -> Node:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if x.shape[axis] == 1:
        return reshaped(x, shape)
    return View(shape, (x,), _index_text([":"] * axis + [str(at)]), lambda t: t.select(axis, at))


def broadcast(x: Node, shape: Iterable[int]) -> Node:
    shape = tuple(shape)
    return x if shape == x.shape else Expression(shape, (x,), f"broadcast_to({{0}}, {shape})")


def view_base(x: Node) -> Node:
    while isinstance(x, View):
        x = x.inputs[0]
    return x


def view_positions(x: Node) -> Tensor:
    """Where each element lies in the base."""
    if isinstance(x, View):
        return x.apply(view_positions(x.inputs[0]))
    return torch.arange(math.prod(x.shape)).reshape(x.shape)


def in_order(
    outputs: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True
) -> Iterator[Node]:
    """Each node after its inputs. Models are deeper than Python's stack."""
    seen: set[Node] = set()
    stack = [(x, False) for x in reversed(list(outputs))]
    while stack:
        x, is_ready = stack.pop()
        if is_ready:
            yield x
        elif x not in seen:
            seen.add(x)
            stack.append((x, True))
            stack += [(y, False) for y in reversed(x.inputs) if enters(x)]
