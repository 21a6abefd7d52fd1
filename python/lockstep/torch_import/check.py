"""The checks of a conversion: that the examples do not mix, and that the result is the module's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lockstep._errors import InvalidError
from lockstep._trainer import Trainer

from .capture import (
    Arguments,
    ForOneExample,
    call,
    explaining,
    following,
    named,
    refuse_derivatives,
    restoring,
)
from .model import ConversionError, Model, refusal
from .selections import REFUSAL

TOLERANCE = 1e-3  # of an output's largest value; even in f64, many modules use f32 in places
MIXING_TOLERANCE = 1e-5
HALF = (torch.float16, torch.bfloat16)
CASTS = (Tensor.to, Tensor.half, Tensor.bfloat16)
DRAWS = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)


def real(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def pick(arguments: Arguments, rows: Sequence[int]) -> Arguments:
    return {name: x[list(rows)] if isinstance(x, Tensor) else x for name, x in arguments.items()}


@dataclass(frozen=True)
class Output:
    """Where one of the module's results has its examples."""

    axis: int
    shape: tuple[int, ...]  # of an example

    def by_example(self, x: Tensor, count: int) -> Tensor:
        x = real(x).unflatten(self.axis, (count, -1)).movedim(self.axis, 0)
        return x.reshape(count, *self.shape)


def _run(module: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    """With the same random numbers each time, and with batch norm on its running statistics."""
    torch.default_generator.manual_seed(0)
    with torch.no_grad(), ForOneExample(is_exporting=False):
        return call(module, arguments)


def _first_run(module: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    with explaining(module, "it fails on the examples in training"):
        return _run(module, arguments)


def find_outputs(module: nn.Module, arguments: Arguments) -> dict[str, Output | None]:
    """None stands for one that has no batch axis."""
    two = _first_run(module, pick(arguments, [0, 1]))
    with following(module) as stack:
        try:
            one = _run(module, pick(arguments, [0]))
        except Exception as error:
            check_independence(module, arguments, {})
            raise refusal("a call", stack[-1], f"it fails on a batch of one: {error}") from error
    outputs: dict[str, Output | None] = dict.fromkeys(one)
    for name, x in one.items():
        single, double = real(x).shape, real(two[name]).shape
        if x.numel() > 0 and two[name].numel() == 2 * x.numel():
            pairs = (
                enumerate(zip(single, double, strict=True)) if len(single) == len(double) else ()
            )
            axis = next((i for i, (a, b) in pairs if a != b), 0)  # else `squeeze` has taken it
            rest = (double[axis] // 2,) * (double[axis] > 2)
            outputs[name] = Output(axis, (*double[:axis], *rest, *double[axis + 1 :]))
    return outputs


def relative_error(found: Tensor, wanted: Tensor) -> float:
    """The largest difference, relative to the largest value that is not a mask's."""
    found, wanted = found.detach().double(), wanted.detach().double()
    same = (found == wanted) | (found.isnan() & wanted.isnan())
    scale = wanted.abs().where(wanted.abs() < 1e30, 0).max().clamp(min=1e-30)
    errors = (found - wanted).abs() / wanted.abs().nan_to_num(0, 0).clamp(min=scale)
    return float(errors.nan_to_num(torch.inf).where(~same, 0).max())


class _Recorder(TorchDispatchMode):
    def __init__(self, stack: list[str]) -> None:
        super().__init__()
        self.stack = stack
        self.calls: list[tuple[Any, str, Tensor]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, list | tuple) and result else result
        if isinstance(first, Tensor) and "empty" not in str(op):
            self.calls.append((op, self.stack[-1], first.clone()))
        return result


def _record(module: nn.Module, arguments: Arguments) -> list[tuple[Any, str, Tensor]]:
    with restoring(module), following(module) as stack:
        recorder = _Recorder(stack)
        with recorder:
            _run(module, arguments)
    return recorder.calls


def check_repeatability(module: nn.Module, arguments: Arguments) -> None:
    """Export would fix what Python computes anew in each call."""

    def differ(a: Tensor, b: Tensor) -> bool:
        limit = 1e-12 if a.dtype in (torch.float64, torch.complex128) else MIXING_TOLERANCE
        return a.shape != b.shape or (a.numel() > 0 and relative_error(real(a), real(b)) > limit)

    runs = []
    for _ in range(2):
        with restoring(module):
            runs.append(_first_run(module, arguments).values())
    if not any(map(differ, *runs)):
        return
    calls = zip(_record(module, arguments), _record(module, arguments), strict=False)
    op, path = next((a[:2] for a, b in calls if differ(a[2], b[2])), ("a call", ""))
    why = (
        "it gives another result for the same input, as with a step counter, or random numbers "
        "from NumPy or Python; draw with torch, or pass the value as a field"
    )
    raise refusal(op, path, why)


def _find_mixing(module: nn.Module, arguments: Arguments) -> ConversionError | None:
    """The first op with an element that depends on both examples of a batch."""
    runs = [_record(module, pick(arguments, rows)) for rows in ((0, 0), (0, 1), (1, 0), (1, 1))]
    moved = None
    for calls in zip(*runs, strict=False):
        op, path, _ = calls[0]
        if any(call[0] != op for call in calls):
            return refusal(op, path, "a branch on data leads to it; use torch.where")
        if any(call[2].shape != calls[0][2].shape for call in calls):
            return refusal(op, path, REFUSAL)
        aa, ab, ba, bb = (real(call[2]).double() for call in calls)
        error = refusal(op, path, "it mixes the examples of a batch, which only batch_norm may do")
        noise = (
            MIXING_TOLERANCE * float(aa.abs().where(aa.abs() < 1e30, 0).sum()) / max(aa.numel(), 1)
        )
        pairs = (ab, aa), (ba, bb), (ab, bb), (ba, aa)
        same = [torch.isclose(x, y, MIXING_TOLERANCE, noise, equal_nan=True) for x, y in pairs]
        if not ((same[0] & same[1]) | (same[2] & same[3])).all():
            return error
        if not moved and aa.shape[:1] == (2,) and not same[0][0].all():
            moved = error  # the first example's row has values of the second
    return moved


def check_independence(module: nn.Module, arguments: Arguments, outputs: dict[str, Output]) -> None:
    """Each example must give the same beside another one. Without outputs, this is in doubt."""
    is_mixed = not outputs
    beside = _run(module, pick(arguments, [0, 1]))
    for row in (0, 1):
        alone = _run(module, pick(arguments, [row, row]))
        for name, output in outputs.items():
            a, b = (output.by_example(x[name], 2)[row] for x in (beside, alone))
            is_mixed |= relative_error(a, b) > MIXING_TOLERANCE
    if is_mixed and (error := _find_mixing(module, arguments)):
        raise error
    if is_mixed and outputs:
        raise ConversionError("cannot convert the module: it mixes the examples of a batch")


class _AsConverted(TorchFunctionMode):
    """As in the checked model, every random number is 0.5 and nothing is cast to 16 bits."""

    def __init__(self, stack: list[str]) -> None:
        super().__init__()
        self.stack = stack
        self.drawing: set[str] = set()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        refuse_derivatives(function)
        if function is F.dropout and (x := named(function, args, kwargs or {}))["training"]:
            result = x["input"] * (x["p"] <= 0.5) / (1 - x["p"])
        elif function is torch.bernoulli or function is Tensor.bernoulli:
            result = (args[0] > 0.5).to(args[0].dtype)
        elif function in DRAWS:
            result = function(*args, **(kwargs or {})).fill_(0.5)
        else:
            result = function(*args, **(kwargs or {}))
            return args[0].float() if function in CASTS and result.dtype in HALF else result
        self.drawing.add(self.stack[-1])
        return result


def evaluate(module: nn.Module, arguments: Arguments) -> tuple[dict[str, Tensor], set[str]]:
    """Its results in evaluation, and the modules that draw random numbers there."""
    with (
        torch.no_grad(),
        explaining(module, "it fails on the examples") as stack,
        _AsConverted(stack) as mode,
    ):
        return call(module.eval(), arguments), mode.drawing


def compare(model: Model, fields: dict[str, Tensor], wanted: dict[str, Tensor], dtype: Any) -> None:
    """`wanted` has the results of the layers, with the examples first."""
    job = {
        "data": {"train": {name: {"shape": list(shape)} for name, shape in model.fields.items()}},
        "model": model,
        "losses": [{"type": "mse", "target": 0}],
        "train": {
            "optimizer": {"type": "sgd", "lr": 0},
            "dtype": "f64" if dtype == torch.float64 else "f32",
        },
    }
    arrays = {name: real(x).numpy() for name, x in fields.items()}
    try:
        with Trainer(job, device="cpu") as trainer:
            found = {name: torch.tensor(trainer.predict(arrays, layer=name)) for name in wanted}
    except InvalidError as error:
        raise ConversionError(f"Lockstep refuses the converted model: {error}") from error
    for name, x in wanted.items():
        if (difference := relative_error(found[name].reshape(x.shape), x)) > TOLERANCE:
            raise ConversionError(
                f"the converted layer '{name}' differs from the module's result by "
                f"{difference:.2g} of its largest value. The module may use the size of the batch "
                "or an example's place in it, "
                "or differ in training by more than dropout and batch norm"
            )
