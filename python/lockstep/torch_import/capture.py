"""Running and exporting the module, without changing it.

If a module treats its examples apart, then what it does to a batch of one is what it does to each.
So it is exported for one example, and no op has to be followed along the batch axis.
"""

import contextlib
import dataclasses
import inspect
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .layers import weighted_batch_norm
from .model import refusal
from .table import DECOMPOSED, TABLE

Arguments = dict[str, Any]

HOOKS = (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook)
HOOK = "hooks on gradients do not run in Lockstep; remove it, or write it with detach()"


def tensors_of(result: Any, name: str = "output") -> dict[str, Tensor]:
    """The tensors that `forward` has returned, by their keys or positions."""
    if isinstance(result, Tensor):
        return {name: result}
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    parts = []
    if isinstance(result, Mapping):
        parts = [(str(k) if name == "output" else f"{name}_{k}", x) for k, x in result.items()]
    elif isinstance(result, list | tuple):
        parts = [(f"{name}_{i}", x) for i, x in enumerate(result)]
    return {key: tensor for part, x in parts for key, tensor in tensors_of(x, part).items()}


def call(module: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    copies = {name: x.clone() if isinstance(x, Tensor) else x for name, x in arguments.items()}
    return tensors_of(module(**copies))


@contextlib.contextmanager
def restoring(module: nn.Module) -> Iterator[None]:
    """Its modes, its buffers and the random state are afterwards what they were."""
    modes = [(part, part.training) for part in module.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode
        with torch.no_grad():
            for buffer, saved in buffers:
                buffer.copy_(saved)


@contextlib.contextmanager
def following(module: nn.Module) -> Iterator[list[str]]:
    """Gives the paths of the modules that are running. An exception leaves them there."""
    stack = [""]

    def leave(*_: Any) -> None:
        stack.pop()

    with contextlib.ExitStack() as hooks:
        for path, part in module.named_modules():
            if not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(
                    part.register_forward_pre_hook(lambda *_, p=path: stack.append(p))
                )
                hooks.enter_context(part.register_forward_hook(leave))
        yield stack


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]


class _RefusedCallError(Exception):
    """The function's name and the reason. `explaining` adds the module."""


@contextlib.contextmanager
def explaining(module: nn.Module, failure: str) -> Iterator[list[str]]:
    """Like `following`, and turns the module's exceptions into refusals."""
    with following(module) as stack:
        try:
            yield stack
        except _RefusedCallError as error:
            raise refusal(error.args[0], stack[-1], error.args[1]) from None
        except Exception as error:
            raise refusal("a call", stack[-1], f"{failure}: {summary(error)}") from error


def refuse_derivatives(function: Any) -> None:
    if function in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
        raise _RefusedCallError(
            f"autograd.{function.__name__}",
            "derivatives in `forward` are not converted. Convert the module that is "
            "differentiated, and add a layer such as {formula: 'grad(_, x)'} after it",
        )


@contextlib.contextmanager
def without_validation() -> Iterator[None]:
    """Distributions check their arguments by branching on data."""
    base = torch.distributions.Distribution
    before, base._validate_args = base._validate_args, False
    try:
        yield
    finally:
        base._validate_args = before


def named(function: Callable[..., Any], args: Any, kwargs: Any) -> Arguments:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


class ForOneExample(TorchFunctionMode):
    """Rewrites the calls that a batch of one, or export, would get wrong.

    Outside export, batch norm uses its running statistics, and so mixes no examples.
    """

    def __init__(self, is_exporting: bool) -> None:
        super().__init__()
        self.is_exporting = is_exporting
        self.has_gradients = True
        self.last = ""  # the function that was called last
        self.uniform: Any = None  # the last result of torch.rand
        self.shifted: tuple[Any, float] = None, 0  # a number plus that, and the number

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        refuse_derivatives(function)
        if function in HOOKS:
            raise _RefusedCallError(function.__name__, HOOK)
        if function is torch._C._set_grad_enabled:
            self.has_gradients = args[0]
            return function(*args)
        if getattr(function, "__self__", None) is Tensor.data and len(args) == 1:
            return args[0].detach()
        kwargs, self.last = kwargs or {}, getattr(function, "__name__", str(function))
        if function is F.batch_norm:  # which refuses a single value for each channel
            x = named(function, args, kwargs)
            trains = x["training"] and (self.is_exporting or x["running_mean"] is None)
            tensors = (x[key] for key in ("input", "weight", "bias", "running_mean", "running_var"))
            if trains and x["running_mean"] is not None and x["input"][:, 0].numel() == 1:
                return weighted_batch_norm(*tensors, trains, x["momentum"], x["eps"], 1.0)
            return torch.batch_norm(*tensors, trains, x["momentum"], x["eps"], False)
        if function is F.instance_norm:  # which would look like a batch norm
            x = named(function, args, kwargs)
            if x["use_input_stats"] and x["running_mean"] is None:
                return torch.group_norm(
                    x["input"], x["input"].shape[1], x["weight"], x["bias"], x["eps"]
                )
        is_of_draw = len(args) == 2 and args[0] is self.uniform and isinstance(args[1], int | float)
        if is_of_draw and self.last in ("lt", "__lt__") and args[1] <= 0 and args[0].ndim == 0:
            return False  # LayerDrop that is turned off is no branch
        if self.last in ("floor", "floor_") and args[0] is self.shifted[0]:  # stochastic depth
            return args[0].bernoulli_(self.shifted[1])
        result = function(*args, **kwargs)
        if not self.has_gradients and self.is_exporting:  # export would forget `no_grad`
            if self.last.endswith("_") and self.last[0] != "_" and args[0].requires_grad:
                raise NotImplementedError("it changes a tensor in place under no_grad")
            result = tree_map_only(Tensor, Tensor.detach, result)
        if function is torch.rand:
            self.uniform = result
        elif is_of_draw and self.last in ("add", "__add__", "__radd__") and 0 <= args[1] <= 1:
            self.shifted = result, args[1]
        return result


class _Wrapper(nn.Module):
    """Takes and returns only tensors."""

    def __init__(self, module: nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.module = module
        names = [name for name, x in arguments.items() if isinstance(x, Tensor)]
        self.mode = mode = ForOneExample(is_exporting=True)

        def run(*tensors: Tensor) -> dict[str, Tensor]:
            with mode:
                return tensors_of(module(**(arguments | dict(zip(names, tensors, strict=True)))))

        self.run = run

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.run(*tensors).values())


def inner_path(path: str) -> str:
    """Without the wrapper's part."""
    return path.removeprefix("module").removeprefix(".")


def module_of(node: Any) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return inner_path(stack[-1][0]).partition("@")[0] if stack else ""


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Export warns of its own internals, and logs a graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def export(module: nn.Module, arguments: Arguments) -> Any:
    wrapper = _Wrapper(module, arguments)
    tensors = tuple(x.clone() for x in arguments.values() if isinstance(x, Tensor))
    with _quietly(), following(module) as stack:
        try:
            return torch.export.export(wrapper, tensors, strict=False)
        except _RefusedCallError as error:
            raise refusal(error.args[0], stack[-1], error.args[1]) from None
        except Exception as error:
            reason = f"torch.export failed: {summary(error)}"
            if "DataDependent" in type(error).__name__:
                reason = "it branches on data, or has a shape that depends on data; use torch.where"
                if getattr(module.get_submodule(stack[-1]), "momentum", 0) is None:
                    reason = "batch_norm has no cumulative average; give it a momentum, not None"
            raise refusal(wrapper.mode.last or "a call", stack[-1], reason) from error


def decompose(program: Any, also: set[Any]) -> Any:
    """Into the ops of the table, but for those in `also`."""
    rules = torch.export.default_decompositions()
    for op, row in TABLE.items():
        if row is DECOMPOSED:
            rules[op] = torch._decomp.decomposition_table[op]
        elif op not in also and op in rules:
            rules.pop(op)
    with _quietly():
        return program.run_decompositions(rules)
