"""Sends each op of an exported program through the table."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves

from . import nodes
from .capture import inner_path, module_of, summary
from .fourier import Complex
from .model import ConversionError, refusal
from .nodes import Field, Parameter, UnsupportedError
from .running_statistics import weigh_layers
from .selections import REFUSAL, Selections
from .table import OF_SHAPES, TABLE
from .values import Op, Value, elementwise, narrow, reshape, whole

aten = torch.ops.aten


class DecomposableError(ConversionError):
    """The table's lowering of this op has declined, but its decomposition may do."""

    target: Any


def state_of(module: nn.Module) -> dict[int, Parameter]:
    """The parameters and persistent buffers, by the `id` of their tensors."""
    state: dict[int, Parameter] = {}
    for name, x in [*module.named_parameters(), *module.state_dict(keep_vars=True).items()]:
        if not isinstance(x, Tensor) or x.numel() == 0 or name.endswith("num_batches_tracked"):
            continue
        if id(x) not in state:
            values = torch.view_as_real(x.detach()) if x.is_complex() else x.detach()
            shape = tuple(values.shape) or (1,)
            state[id(x)] = Parameter(
                shape, values=values.reshape(shape), frozen=not x.requires_grad
            )
        state[id(x)].names = tuple(dict.fromkeys((*state[id(x)].names, name)))
    return state


def _read_state(x: Tensor, state: dict[int, Parameter]) -> Any:
    """Integers, and what no state_dict has, are constants."""
    if id(x) not in state or not (x.is_floating_point() or x.is_complex()):
        return x.detach()
    stored = whole(state[id(x)])
    return Complex(stored) if x.is_complex() else reshape(stored, x.shape)


def _read_field(name: str, x: Tensor) -> Any:
    shape = (*x.shape, 2) if x.is_complex() else tuple(x.shape)
    read = Value(Field(shape[1:], name=name), shape, tuple(range(1, len(shape))), x.dtype)
    return Complex(read) if x.is_complex() else read


def _arguments(node: Any, args: Any, kwargs: Any) -> list[Any]:
    """All of the schema's in its order, with dims counted from 0."""
    schema = node.target._schema.arguments
    given = [*args, *(kwargs.get(x.name, x.default_value) for x in schema[len(args) :])]
    ranks = [len(x.shape) for x in tree_leaves(given) if isinstance(x, Value | Complex | Tensor)]
    rank = max(ranks if node.target is aten.cat.default else ranks[:1], default=1) or 1
    for i, parameter in enumerate(schema):
        if parameter.name in ("dim", "dims", "dimension") and given[i] is not None:
            given[i] = (
                given[i] % rank if isinstance(given[i], int) else [d % rank for d in given[i]]
            )
    return given


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, list | tuple) and result else result


def _nodes_of(results: Iterable[Any]) -> list[nodes.Node]:
    values = [x.source if isinstance(x, Complex) else x for x in results]
    return [x.node for x in values if isinstance(x, Value)]


def _stamp(results: Iterable[Any], node: Any) -> None:
    """Gives the new nodes their origin, for the names of layers."""
    for x in list(nodes.in_order(_nodes_of(results), lambda x: x.module is None)):
        if x.module is None:
            x.module, x.op = (
                module_of(node),
                node.target.name().split("::")[1].split(".")[0].strip("_"),
            )


class _Interpreter:
    """A result is a constant tensor, a Value or a Complex, or a list of those."""

    def __init__(self, drawing: set[str]) -> None:
        self.drawing = drawing  # the modules that draw random numbers in evaluation too
        self.selections = Selections()

    def run(self, node: Any, args: Any, kwargs: Any) -> Any:
        target, fake = node.target, _first(node.meta.get("val"))
        if target is operator.getitem:
            if args[1] >= len(args[0]):
                raise UnsupportedError("only its first result can be used")
            part = args[0][args[1]]
            return torch.empty(fake.shape, dtype=fake.dtype) if part is None else part
        is_constant = not any(isinstance(x, Value | Complex) for x in tree_leaves((args, kwargs)))
        if not isinstance(fake, Tensor):
            return self._number(node, args, is_constant)
        if not hasattr(target, "_schema"):
            raise UnsupportedError("it has control flow")
        arguments = _arguments(node, args, kwargs)
        if (
            target is aten.index.Tensor
            and (x := self.selections.select(node, *arguments)) is not None
        ):
            return x
        self.selections.check(node, arguments)
        if is_constant and torch.Tag.nondeterministic_seeded not in target.tags:
            result = target(*args, **kwargs)
            self.selections.learn(fake, _first(result))
            return result.zero_() if "empty" in str(target) else result
        shape = self.selections.shape(fake)
        if target in OF_SHAPES or (0 in shape and fake is node.meta["val"]):
            filler = args[1] if target in OF_SHAPES and len(args) > 1 else 0
            return torch.full(shape, filler, dtype=fake.dtype)
        op = Op(target, shape, fake.dtype, module_of(node) in self.drawing)
        if (dim := self.selections.spare_row(node, arguments)) is None:
            result = _look_up(op, arguments)
        else:
            result = _look_up(replace(op, shape=tuple(arguments[0].shape)), arguments)
            result = narrow(result, dim, range(shape[dim]))
        _stamp(result if isinstance(result, list) else [result], node)
        return self._typed(result, node.meta["val"])

    def _number(self, node: Any, args: Any, is_constant: bool) -> Any:
        fake = node.meta.get("val")
        given = [x.meta.get("val") for x in node.all_input_nodes]
        is_of_selection = any(map(self.selections.open_dims, node.all_input_nodes))
        is_of_selection |= any(map(self.selections.is_open, given))
        if node.target is aten.sym_size.int or (is_of_selection and node.target is operator.add):
            return self.selections.size(fake)
        if is_of_selection or not is_constant:
            raise UnsupportedError("it takes a Python number from data")
        self.selections.learn(fake, number := node.target(*args))
        return number

    def _typed(self, result: Any, fake: Any) -> Any:
        if isinstance(result, list):
            return [self._typed(x, y) for x, y in zip(result, fake, strict=False)]
        if isinstance(result, Value | Complex) and result.shape != self.selections.shape(fake):
            raise UnsupportedError(f"its lowering gives {result.shape}, not {tuple(fake.shape)}")
        return replace(result, dtype=fake.dtype) if isinstance(result, Value) else result


def _look_up(op: Op, arguments: list[Any]) -> Any:
    row = TABLE.get(op.target)
    is_complex = op.dtype.is_complex or any(isinstance(x, Complex) for x in tree_leaves(arguments))
    lowering = (row if isinstance(row, tuple) else (row, None))[is_complex]
    if lowering is None:
        raise UnsupportedError("Lockstep has no such op" + " for complex numbers" * bool(row))
    if isinstance(lowering, str):
        return elementwise(lowering, *arguments)
    return lowering(op, *arguments)


def _check_mutations(program: Any, results: Iterable[Any]) -> None:
    """Only `batch_norm` keeps a state."""
    for spec, node in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN):
            continue
        source = node.args[0] if node.target is operator.getitem else node
        is_of_batch_norm = source.target is aten._native_batch_norm_legit_functional.default
        if not is_of_batch_norm and not spec.target.endswith("num_batches_tracked"):
            name = inner_path(spec.target)
            raise refusal(
                source.target, name.rpartition(".")[0], f"it changes '{name}' in training"
            )


def lower(
    program: Any,
    module: nn.Module,
    state: dict[int, Parameter],
    fields: dict[str, Tensor],
    wanted: list[int],
    drawing: set[str],
) -> list[Any]:
    """Gives the wanted ones of the program's outputs."""
    signature, graph, inputs = program.graph_signature, program.graph, iter(fields.items())
    own = dict(module.named_parameters(remove_duplicate=False))
    own |= dict(module.named_buffers(remove_duplicate=False))
    known: dict[Any, Any] = {}
    for spec, node in zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind == InputKind.USER_INPUT:
            known[node] = _read_field(*next(inputs))
        elif spec.kind != InputKind.TOKEN:  # which orders the checks of linear algebra
            tensor = own.get(inner_path(spec.target), program.constants.get(spec.target))
            known[node] = _read_state(tensor, state)
    results = graph.output_node().args[0]
    _check_mutations(program, results)
    results = [
        x
        for x, spec in zip(results, signature.output_specs, strict=True)
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    interpreter = _Interpreter(drawing)
    needed = {results[i] for i in wanted}
    for node in reversed(graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    for node in (node for node in graph.nodes if node in needed and node not in known):
        source = node.args[0] if node.target is operator.getitem else node
        try:
            if node.op != "call_function":
                raise UnsupportedError("it has control flow")
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = interpreter.run(node, _plain(args), dict(kwargs))
        except UnsupportedError as reason:
            source = next(iter(node.users)) if node.op == "get_attr" else source
            error = refusal(source.target, module_of(source), reason)
            if source.target in TABLE and source.target in torch.export.default_decompositions():
                error = DecomposableError(*error.args)
                error.target = source.target
            raise error from None
        except Exception as error:
            raise refusal(source.target, module_of(source), summary(error)) from error
    for node in (results[i] for i in wanted if interpreter.selections.open_dims(results[i])):
        raise refusal(node.target, module_of(node), REFUSAL)
    outputs = [known[results[i]] for i in wanted]
    for x in nodes.in_order(_nodes_of(outputs)):
        if isinstance(x, nodes.Draw) and x.module not in drawing:
            why = "it draws only in training, and is no dropout or normal noise"
            raise refusal(f"aten.{x.op}", x.module or "", why)
    weigh_layers(nodes.in_order(_nodes_of(outputs)))
    return outputs


def _plain(args: Any) -> list[Any]:
    """Without fx's immutable lists."""
    return [list(x) if isinstance(x, list) else x for x in args]
