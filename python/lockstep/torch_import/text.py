"""Writes the graph as a model's YAML.

An expression joins the one formula that reads it. It is a layer of its own only if a built-in layer
or several formulas read it. What is the same for all examples is repeated wherever it is needed,
since a layer would compute it for each example.
"""

import ast
import collections
import hashlib
import json
import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from lockstep._arrays import Array

from .nodes import Draw, Expression, Field, Layer, Node, Parameter, View, in_order, view_base

LONGEST_EXPRESSION = 60  # characters, beyond which it gets a line of its own
MOST_EXPRESSIONS = 100  # in a formula, which keeps it within the limits
ACTIVATIONS = {
    f"{name}({{0}})": name
    for name in ("relu", "gelu", "gelu_tanh", "silu", "mish", "elu", "sigmoid", "tanh", "softplus")
}
RESERVED = {"_", "pi", "inf", "nan", *keyword.kwlist}
YAML_WORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


def _yaml(x: Any) -> str:
    if isinstance(x, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in x.items()) + "}"
    if isinstance(x, list | tuple):
        return "[" + ", ".join(map(_yaml, x)) + "]"
    if (
        isinstance(x, str)
        and re.fullmatch(r"[A-Za-z_][\w.]*", x, re.ASCII)
        and x.lower() not in YAML_WORDS
    ):
        return x
    return json.dumps(x, ensure_ascii=False)


def _entry_text(entry: dict[str, Any]) -> str:
    line = f"  - {_yaml(entry)}"
    if len(line) <= 100 and "\n" not in entry.get("formula", ""):
        return line
    lines = []
    for key, x in entry.items():
        if key == "formula" and "\n" in x:
            lines += ["formula: |", *(f"  {part}" for part in x.splitlines())]
        elif isinstance(x, dict) and len(_yaml(x)) > 80:
            lines += [f"{key}:", *(f"  {_yaml(name)}: {_yaml(item)}" for name, item in x.items())]
        else:
            lines.append(f"{key}: {_yaml(x)}")
    return "  - " + "\n    ".join(lines)


def _unique(name: str, taken: set[str]) -> str:
    found, count = name, 1
    while found in taken:
        found = f"{name}_{(count := count + 1)}"
    taken.add(found)
    return found


def _identifier(name: str) -> str:
    """From the last part of a dotted name, and those before it while that is a number."""
    parts = name.split(".")
    count = next(
        (i for i, part in enumerate(reversed(parts), 1) if not part[:1].isdigit()), len(parts)
    )
    word = re.sub(r"\W", "_", "_".join(parts[-count:]), flags=re.ASCII)
    return word if word.isidentifier() else f"layer_{word}"


def _substituted(text: str, operands: Sequence[str]) -> str:
    """With only the brackets that precedence needs."""
    return ast.unparse(ast.parse(text.format(*(f"({x})" for x in operands)), mode="eval"))


def _find_layers(order: list[Node], outputs: Iterable[Node]) -> set[Node]:
    layers = set(outputs)
    owners: dict[Node, set[Node]] = collections.defaultdict(set)  # the layers that read each
    sizes: collections.Counter[Node] = collections.Counter()
    for x in reversed(order):
        is_shared = len(owners[x]) > 1 or any(sizes[y] > MOST_EXPRESSIONS for y in owners[x])
        if isinstance(x, Layer) or (x.per_example and is_shared):
            layers.add(x)
        sizes.update([x] if x in layers else owners[x])
        for y in x.inputs:
            layers.update([y] if isinstance(x, Layer) else [])
            owners[y] |= {x} if x in layers else owners[x]
    return {x for x in layers if not isinstance(x, Field)}


class Writer:
    """With `fixed_draws` the formulas draw 0.5 every time, so that their results can be checked."""

    def __init__(self, fields: Iterable[str], fixed_draws: bool = False) -> None:
        self.fixed_draws = fixed_draws
        self.entries: list[dict[str, Any]] = []
        self.parameters: dict[str, Array] = {}
        self.names: dict[Node, str] = {}
        self.taken = {*fields, "output", "index", "pi", "inf", "nan", "_"}
        self.constants: dict[bytes, str] = {}
        self.previous: Node | None = None

    def write(self, outputs: dict[str, Node], state: Iterable[Parameter]) -> str:
        """The first output becomes the last layer. `self.names` then has the name of each."""
        main, *others = outputs.values()
        order = list(in_order([*others, main]))
        layers = _find_layers(order, outputs.values())
        readers = collections.Counter([*outputs.values(), *(y for x in order for y in x.inputs)])
        used = {*order, *(p for x in order if isinstance(x, Layer) for p in x.parameters.values())}
        self.names |= {x: x.name for x in order if isinstance(x, Field)}
        self.names |= {x: _unique(name, self.taken) for name, x in list(outputs.items())[1:]}
        self._hold([p for p in state if p not in used])
        for x in (x for x in order if x in layers):
            if isinstance(x, Layer):
                self._add_layer(x)
            elif not self._add_activation(x, readers):
                self._add_formula(x, layers)
            self.previous = x
        return "layers:\n" + "".join(_entry_text(entry) + "\n" for entry in self.entries)

    def _hold(self, unused: list[Parameter]) -> None:
        """What `forward` does not use is still part of the state_dict."""
        for first in range(0, len(unused), MOST_EXPRESSIONS):
            part = tuple(unused[first : first + MOST_EXPRESSIONS])
            holder = Expression((), part, " + ".join(f"sum({{{i}}})" for i in range(len(part))))
            self.names[holder] = _unique("unused", self.taken)
            self._add_formula(holder, set())

    def _name(self, x: Node, parameters: Iterable[Parameter]) -> str:
        """That of the module with its parameters, or else of the module and the op that made it."""
        if x not in self.names:
            source = x if (base := view_base(x)) in self.names else base
            module = source.module or ""
            kind = source.type if isinstance(source, Layer) else source.op or "formula"
            kind = "view" if isinstance(source, View) else kind
            name = (
                f"{module}.{kind}" if module and not module.endswith(f".{kind}") else module or kind
            )
            owners = [{n.rpartition(".")[0] for n in p.names} for p in parameters if p.names]
            common = set.intersection(*owners) - self.taken - {""} if owners else set()
            if module in common:
                name = module
            elif common and isinstance(x, Layer):
                name = min(common)
            self.names[x] = _unique(name.replace("/", "_"), self.taken)
        return self.names[x]

    def _store(self, name: str, parameters: dict[str, Parameter]) -> dict[str, Any]:
        """Gives the entry's `parameter_names`, if it needs any."""
        renamed: dict[str, Any] = {}
        for key, p in parameters.items():
            values = p.values if p.values.dtype == torch.float64 else p.values.float()
            array, names = values.contiguous().numpy(), p.names
            if not names:  # equal constants are stored once
                digest = hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()
                names = (self.constants.setdefault(digest, f"{name}.{key}"),)
            if names[0] in self.parameters:
                renamed[key] = names[0]
                continue
            self.parameters[names[0]] = array.copy()
            if names != (f"{name}.{key}",):
                renamed[key] = names if len(names) > 1 else names[0]
        return {"parameter_names": renamed} if renamed else {}

    def _add_layer(self, x: Layer) -> None:
        name, inputs = self._name(x, x.parameters.values()), [self.names[y] for y in x.inputs]
        entry: dict[str, Any] = {"name": name, "type": x.type}
        if x.inputs != (self.previous,):
            entry |= {"inputs": inputs} if len(inputs) > 1 else {"input": inputs[0]}
        entry |= x.options | self._store(name, x.parameters)
        frozen = [
            key for key, p in x.parameters.items() if p.frozen and not key.startswith("running_")
        ]
        if frozen and "frozen" not in entry:
            entry |= (
                {"frozen": True}
                if len(frozen) == len(x.parameters)
                else {"frozen_parameters": frozen}
            )
        self.entries.append(entry)

    def _add_activation(self, x: Node, readers: collections.Counter[Node]) -> bool:
        activation = ACTIVATIONS.get(getattr(x, "text", ""))
        if not activation or x.inputs != (self.previous,) or not isinstance(self.previous, Layer):
            return False
        if readers[self.previous] > 1 or x in self.names:
            return False
        self.entries[-1]["activation"], self.names[x] = activation, self.names[self.previous]
        return True

    def _add_formula(self, root: Node, layers: set[Node]) -> None:
        def is_inside(x: Node) -> bool:
            return x is root or x not in layers

        order = list(in_order([root], is_inside))
        inner = [x for x in order if isinstance(x, Expression) and is_inside(x)]
        uses = collections.Counter(
            y
            for x in inner
            for i, y in enumerate(x.inputs)
            for _ in range(x.text.count(f"{{{i}}}"))
        )
        taken, parameters = set(RESERVED), {}
        texts: dict[Node, str] = {}
        aliases: dict[str, str] = {}
        for x in order:
            if isinstance(x, Parameter) and is_inside(x):
                texts[x] = _unique(_identifier(x.names[0]) if x.names else "constant", taken)
                parameters[texts[x]] = x
            elif x is self.previous or x not in inner:
                texts[x] = "_" if x is self.previous else _unique(_identifier(self.names[x]), taken)
                aliases |= {texts[x]: self.names[x]} if texts[x] not in ("_", self.names[x]) else {}
                texts[x] += "[0]" * (not x.shape and not isinstance(x, Field))  # a layer gives [1]
        lines = []
        for x in inner:
            is_fixed = isinstance(x, Draw) and self.fixed_draws
            texts[x] = _substituted(
                f"broadcast_to(0.5, {x.shape})" if is_fixed else x.text,
                [texts[y] for y in x.inputs],
            )
            if x is not root and (
                len(texts[x]) > LONGEST_EXPRESSION
                or (uses[x] > 1 and (x.inputs or x.shape or x.per_example))
            ):
                local = _unique(_identifier(x.op or "t"), taken)
                lines.append(f"{local} = {texts[x]}")
                texts[x] = local
        name = self._name(root, parameters.values())
        entry: dict[str, Any] = {"name": name, "formula": "\n".join([*lines, texts[root]])}
        entry |= {"inputs": aliases} if aliases else {}
        entry |= (
            {"parameters": {key: _declaration(p) for key, p in parameters.items()}}
            if parameters
            else {}
        )
        self.entries.append(entry | self._store(name, parameters))


def _declaration(p: Parameter) -> dict[str, Any]:
    flags = {"frozen": True} if p.frozen else {}
    return {"shape": p.shape} | flags | ({} if p.names else {"persistent": False})
