"""Refuses what changes gradients where export does not see it: hooks and `autograd.Function`."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .capture import HOOK, Arguments, ForOneExample, call, explaining, tensors_of
from .check import TOLERANCE, real, relative_error
from .model import refusal
from .nodes import UnsupportedError


def check_registered_hooks(module: nn.Module) -> None:
    everywhere = nn.modules.module
    if everywhere._global_backward_hooks or everywhere._global_backward_pre_hooks:
        raise refusal("a global backward hook", "", HOOK)
    for path, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            raise refusal("a backward hook", path, HOOK)
        for name, x in part.named_parameters(recurse=False):
            if x._backward_hooks or x._post_accumulate_grad_hooks:
                raise refusal(f"a hook of '{name}'", path, HOOK)


def _has_hooks(node: Any) -> bool:
    """A node shows its hooks only through the handle of one more."""
    with node.register_hook(print) as after, node.register_prehook(print) as before:
        return len(after.hooks_dict_ref()) + len(before.hooks_dict_ref()) > 2


def _backward_nodes(module: nn.Module, arguments: Arguments) -> dict[Any, str]:
    """Those of autograd's graph, with their modules."""
    found: dict[Any, str] = {}

    def search(path: str, result: Any) -> None:
        stack = [x.grad_fn for x in tensors_of(result).values()]
        while stack:
            if (node := stack.pop()) is not None and node not in found:
                found[node] = path
                stack += [earlier for earlier, _ in node.next_functions]

    with contextlib.ExitStack() as hooks, explaining(module, "it fails with gradients") as running:
        for part in module.modules():
            before = part.register_forward_pre_hook(lambda _, x: search(running[-2], x))
            after = part.register_forward_hook(lambda *x: search(running[-1], x[2]), prepend=True)
            hooks.enter_context(before)
            hooks.enter_context(after)
        with ForOneExample(is_exporting=False):
            call(module, arguments)
    return found


def check_backward(module: nn.Module, arguments: Arguments, program: Any) -> None:
    """Export keeps only the `forward` of a Function, so its `backward` must be that's gradient."""
    nodes = _backward_nodes(module, arguments)
    for node in filter(_has_hooks, nodes):
        raise refusal(f"a hook of {node.name()}", nodes[node], HOOK)
    custom = [x for x in nodes if isinstance(x, torch.autograd.function.BackwardCFunction)]
    if not custom:
        return
    tensors = [x.clone() for x in arguments.values() if isinstance(x, Tensor)]
    trained = [p for p in module.parameters() if p.requires_grad]

    def gradient(run: Callable[[], Iterable[Tensor]]) -> Tensor:
        torch.default_generator.manual_seed(0)
        total = sum((y * torch.randn_like(y)).real.sum() for y in run() if y.is_floating_point())
        parts = torch.autograd.grad(total, trained, materialize_grads=True)
        return torch.cat([real(x).flatten() for x in parts])

    with contextlib.suppress(RuntimeError, ValueError, UnsupportedError):  # it cannot be shown
        wanted = gradient(lambda: call(module, arguments).values())
        if relative_error(gradient(lambda: program.module()(*tensors)), wanted) < TOLERANCE:
            return
    why = "its `backward` is not the gradient of its `forward`; use detach()"
    raise refusal(custom[0].name().removesuffix("Backward"), nodes[custom[0]], why)
