"""`from_torch`."""

import copy
import inspect
import json
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockstep._errors import Error

from . import capture, check, gradients, nodes, running_statistics
from .capture import Arguments
from .check import HALF
from .fourier import as_complex
from .lower import DecomposableError, lower, state_of
from .model import ConversionError, Model
from .nodes import Expression, Node, Parameter
from .text import Writer
from .values import Value, filled, reshape


def from_torch(module: nn.Module, /, **examples: Any) -> Model:
    """Converts a module into a job's `model`, and checks the result on the examples.

    They are the arguments of `forward`. Each tensor or array has a batch axis first, and becomes a
    field. Any other argument is a constant. Raises ConversionError.
    """
    try:
        with capture.without_validation():
            return _convert(module, examples)
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        raise ConversionError(f"cannot convert the module: {capture.summary(error)}") from error


def _convert(module: nn.Module, examples: Arguments) -> Model:
    module, arguments = _prepared(module), _read_examples(examples)
    try:
        (signature := inspect.signature(module.forward)).bind(**arguments)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ConversionError(f"the module's `forward` takes ({names}): {error}") from None
    fields = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    with capture.restoring(module):
        wanted, drawing = check.evaluate(module, arguments)
    with capture.restoring(module):
        if not module.training:  # otherwise, parts that are in evaluation are so on purpose
            module.train()
        check.check_repeatability(module, check.pick(arguments, [0, 1]))
        found = check.find_outputs(module, arguments)
        outputs = _with_batch_axis(module, arguments, found)
        check.check_independence(module, arguments, outputs)
        program = capture.export(module, check.pick(arguments, [0]))
        gradients.check_backward(module, check.pick(arguments, [0]), program)
    state = state_of(module)
    places = [list(found).index(name) for name in outputs]
    results = _lowered(program, module, state, check.pick(fields, [0]), places, drawing)
    roots = _output_nodes(results, outputs)
    shapes = {name: tuple(check.real(x).shape[1:]) for name, x in fields.items()}

    def written(fixed_draws: bool) -> Model:
        writer = Writer(fields, fixed_draws)
        text = _header(module, shapes) + writer.write(roots, state.values())
        return Model(
            text, writer.parameters, shapes, tuple(writer.names[x] for x in roots.values())
        )

    model, count = written(False), len(next(iter(fields.values())))
    wanted[next(iter(outputs))] = next(iter(wanted.values()))  # its key may differ in evaluation
    expected = {
        layer: output.by_example(wanted[name], count)
        for layer, (name, output) in zip(model.outputs, outputs.items(), strict=True)
        if name in wanted
    }
    types = {check.real(x).dtype for x in [*module.parameters(), *fields.values()]}
    dtype = (
        torch.float64 if torch.float64 in types and torch.float32 not in types else torch.float32
    )
    check.compare(written(True) if drawing else model, fields, expected, dtype)
    return model


def _prepared(module: nn.Module) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise ConversionError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}")
    gradients.check_registered_hooks(module)
    tensors = [*module.parameters(), *module.buffers()]
    if any(map(nn.parameter.is_lazy, tensors)):
        raise ConversionError("the module has lazy parameters; call it once first")
    if all(x.is_cpu and x.dtype not in HALF for x in tensors):
        return module
    return copy.deepcopy(module)._apply(_widened)


def _widened(x: Tensor) -> Tensor:
    return x.cpu().float() if x.dtype in HALF else x.cpu()


def _another(x: Tensor) -> Tensor:
    """A different example, if there is one whose values are surely valid too."""
    if not x.is_floating_point():
        return x.flip(-1) if x.ndim else x
    other = x.flatten().roll(1).reshape(x.shape)
    noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    return x + noise / 10 if torch.equal(other, x) else other


def _read_examples(examples: Arguments) -> Arguments:
    """The first two examples come out different, so that mixing them shows."""
    arguments, sizes = dict(examples), {}
    for name, x in examples.items():
        if isinstance(x, Tensor | np.ndarray):
            arguments[name] = x = _widened(torch.as_tensor(x).detach())
            sizes[name] = len(x) if x.ndim else 0
        elif capture.tensors_of(x):
            raise ConversionError(f"'{name}' holds tensors; each must be an argument of its own")
    if len(set(sizes.values())) != 1 or 0 in sizes.values():
        raise ConversionError(
            f"the examples must be tensors with a first axis of one size, not {sizes}; "
            "register what all examples share as a buffer"
        )
    for name in sizes:
        x = arguments[name]
        if len(x) == 1 or torch.equal(x[0], x[1]):
            arguments[name] = torch.cat([x[:1], _another(x[0])[None], x[2:]])
    return arguments


def _with_batch_axis(
    module: nn.Module, arguments: Arguments, found: dict[str, check.Output | None]
) -> dict[str, check.Output]:
    if not found:
        raise ConversionError("the module's `forward` returns no tensor")
    if next(iter(found.values())) is None:
        check.check_independence(module, arguments, {})
        raise ConversionError("the first tensor that `forward` returns has no batch axis")
    for name in (name for name, output in found.items() if output is None):
        warnings.warn(f"from_torch leaves out '{name}', which has no batch axis", stacklevel=4)
    return {name: output for name, output in found.items() if output}


def _lowered(program: Any, module: nn.Module, state: dict[int, Parameter], *rest: Any) -> list[Any]:
    decomposed: set[Any] = set()
    running_statistics.merge_updates(program)
    while True:
        try:
            return lower(capture.decompose(program, decomposed), module, state, *rest)
        except DecomposableError as error:
            if error.target in decomposed:
                raise
            decomposed.add(error.target)


def _output_nodes(results: list[Any], outputs: dict[str, check.Output]) -> dict[str, Node]:
    """Each is a node of its own, in PyTorch's layout, and nothing reads the first."""
    roots: dict[str, Node] = {}
    for (name, output), x in reversed(list(zip(outputs.items(), results, strict=True))):
        is_real = isinstance(x, Value) or (isinstance(x, Tensor) and not x.is_complex())
        node = filled(
            reshape(x if is_real else as_complex(x).pair, output.shape), range(len(output.shape))
        )
        is_first = len(roots) == len(outputs) - 1
        if is_first:
            is_free = isinstance(node, Expression | nodes.Layer)
            is_free &= node not in set(nodes.in_order(roots.values()))
        else:  # which takes the output's name
            is_free = isinstance(node, Expression) and node not in roots.values()
        node = node if is_free else Expression(node.shape, (node,), "{0}")
        node.op = node.op or "result"
        roots = {name: node} | roots
    return roots


def _header(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> str:
    listed = ", ".join(f"{json.dumps(name)}: {list(shape)}" for name, shape in shapes.items())
    return f"# {type(module).__name__}, converted from PyTorch\nshapes: {{{listed}}}\n"
