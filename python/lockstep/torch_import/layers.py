"""Norms, embeddings, random ops and recurrent layers: built-in where their weights are stored."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import indexing, nodes
from .arithmetic import Lowering, first_maximum
from .nodes import Draw, Layer, Node, Parameter, Shape, UnsupportedError
from .values import (
    Op,
    Operand,
    Value,
    along,
    arranged,
    concatenate,
    elementwise,
    ending_in,
    expand,
    filled,
    long_dims,
    narrow,
    reduce,
    reshape,
    value,
    whole,
)

# The model's text leaves these out.
DEFAULTS = {
    "bias": True,
    "affine": True,
    "transpose": False,
    "bidirectional": False,
    "causal": False,
    "padding": 0,
    "output_padding": 0,
    "dilation": 1,
    "groups": 1,
    "momentum": 0.1,
    "eps": 1e-5,
}


def stored(x: Operand | None, shape: Shape | None = None) -> Parameter | None:
    """The module's parameter or buffer, if `x` is one as it is stored."""
    if not isinstance(x, Value) or not isinstance(x.node, Parameter) or not x.node.names:
        return None
    is_whole = x.shape == x.node.shape and list(x.dims) == sorted(x.dims)
    return x.node if is_whole and shape in (None, x.shape) else None


def layer(
    kind: str,
    shape: Sequence[int],
    inputs: Sequence[Node],
    options: dict[str, Any],
    /,
    **parameters: Parameter | None,
) -> Layer:
    written = {}
    for key, given in options.items():
        option = given[0] if isinstance(given, list) and len(set(given)) == 1 else given
        is_own = (kind, key) in (("group_norm", "groups"), ("rms_norm", "eps"))
        if option is not None and (is_own or option != DEFAULTS.get(key)):
            written[key] = option
    return Layer(
        tuple(shape), tuple(inputs), kind, written, {k: p for k, p in parameters.items() if p}
    )


def _in_place(
    kind: str,
    x: Value,
    dims: Sequence[int],
    options: dict[str, Any],
    **parameters: Parameter | None,
) -> Value:
    """A layer that keeps the shape."""
    node = filled(x, dims)
    wide = node if node.shape else nodes.reshaped(node, (1,))
    return x.like(
        nodes.reshaped(layer(kind, wide.shape, [wide], options, **parameters), node.shape), dims
    )


def _affine(y: Value, weight: Operand | None, bias: Operand | None, shape: Sequence[int]) -> Value:
    for text, term in ("{0} * {1}", weight), ("{0} + {1}", bias):
        y = y if term is None else elementwise(text, y, reshape(term, shape))
    return y


def _normalized(x: Value, dims: Sequence[int], eps: float) -> Value:
    """In the form that a formula runs on the kernels of the built-in norms."""
    x = along(x, *(dim for dim in dims if x.shape[dim] > 1))
    mean, variance = (reduce(function, x, dims, True) for function in ("mean", "var"))
    return elementwise("({0} - {1}) / sqrt({2} + {3})", x, mean, variance, eps)


def _fits_layer(
    x: Value, weight: Operand | None, bias: Operand | None, width: int, eps: float
) -> bool:
    has_bias = bias is None or stored(bias, (width,))
    return bool(x.node.per_example and eps > 0 and stored(weight, (width,)) and has_bias)


def layer_norm(
    op: Op, x: Operand, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: Any
) -> Value:
    x = value(x)
    if not _fits_layer(x, weight, bias, x.shape[-1], eps):
        return _affine(_normalized(x, range(x.ndim - len(shape), x.ndim), eps), weight, bias, shape)
    options = {"eps": eps, "bias": bias is not None}
    dims = ending_in(x, [x.ndim - 1])
    return _in_place("layer_norm", x, dims, options, weight=stored(weight), bias=stored(bias))


def native_layer_norm(
    op: Op, x: Operand, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> list[Value]:
    dims = range(len(op.shape) - len(shape), len(op.shape))
    inverse = elementwise("rsqrt({0} + {1})", reduce("var", x, dims, True), eps)
    return [layer_norm(op, x, shape, weight, bias, eps), reduce("mean", x, dims, True), inverse]


def rms_norm(op: Op, x: Operand, shape: Sequence[int], weight: Any, eps: float | None) -> Value:
    x, eps = value(x), 2**-23 if eps is None else eps
    if _fits_layer(x, weight, None, x.shape[-1], eps):
        return _in_place(
            "rms_norm", x, ending_in(x, [x.ndim - 1]), {"eps": eps}, weight=stored(weight)
        )
    power = reduce("mean", elementwise("square({0})", x), range(x.ndim - len(shape), x.ndim), True)
    return _affine(elementwise("{0} * rsqrt({1} + {2})", x, power, eps), weight, None, shape)


def _channels(x: Value) -> Shape:
    return (x.shape[1],) + (1,) * (x.ndim - 2)


def group_norm(op: Op, x: Operand, weight: Any, bias: Any, *sizes: Any) -> list[Value]:
    rows, width, _, groups, eps = sizes
    x = value(x)
    if rows == 1 and _fits_layer(x, weight, bias, width, eps):
        options = {"groups": groups, "eps": eps, "bias": bias is not None}
        dims = ending_in(along(x, *long_dims(x.shape)), [1])
        return [_in_place("group_norm", x, dims, options, weight=stored(weight), bias=stored(bias))]
    if groups == width and x.ndim > 2:
        y = _normalized(x, range(2, x.ndim), eps)
    else:
        grouped = reshape(x, (rows, groups, width // groups, *x.shape[2:]))
        y = reshape(_normalized(grouped, range(2, grouped.ndim), eps), x.shape)
    return [_affine(y, weight, bias, _channels(x))]


def batch_norm(
    op: Op, x: Operand, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any
) -> list[Value]:
    """Some ops lack the first of the options, or the last."""
    x, options = value(x), (False, *options) if len(options) == 2 else options
    trains, momentum, eps, statistics_weight = (*options, 1)[:4]
    given = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
    parameters = {key: stored(p) for key, p in given.items() if p is not None}
    is_stored = all(parameters.values()) and (weight is None) == (bias is None) and eps > 0
    if trains and not is_stored:
        raise UnsupportedError("batch_norm needs a stored weight and bias, or neither")
    if not trains and not (is_stored and all(p and p.frozen for p in parameters.values())):
        mean, variance = (reshape(t, _channels(x)) for t in (mean, variance))
        y = elementwise("({0} - {1}) * rsqrt({2} + {3})", x, mean, variance, eps)
        return [_affine(y, weight, bias, _channels(x))]
    written = {
        "momentum": momentum,
        "statistics_weight": statistics_weight if trains else None,
        "eps": eps,
        "affine": weight is not None,
        "frozen": not trains or None,
    }
    dims = ending_in(along(x, *long_dims(x.shape)), [1])
    return [_in_place("batch_norm", x, dims, written, **parameters)]


# Export divides by zero in a batch norm that has one value for each channel, so this stands in.
# It also carries the weight of one call among several.
@torch.library.custom_op("lockstep::weighted_batch_norm", mutates_args=())  # type: ignore[untyped-decorator]
def weighted_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    trains: bool,
    momentum: float,
    eps: float,
    statistics_weight: float,
) -> Tensor:
    raise UnsupportedError("its running statistics are no part of the state_dict")


weighted_batch_norm.register_fake(lambda x, *_: torch.empty_like(x))
WEIGHTED = torch.ops.lockstep.weighted_batch_norm.default


def normalize_channels(op: Op, x: Operand, weight: Any, bias: Any, *options: Any) -> list[Value]:
    """A batch norm without running statistics that mixes no examples, as on a weight."""
    x = value(x)
    y = _normalized(x, [0, *range(2, x.ndim)], options[-1])
    return [_affine(y, weight, bias, _channels(x))]


def embedding(op: Op, weight: Operand, at: Any, padding: int, by_frequency: bool, *_: Any) -> Value:
    if by_frequency:
        raise UnsupportedError("it scales gradients by frequency, which depends on the batch")
    table = stored(weight)
    if not table or isinstance(at, Tensor) or not at.node.per_example:
        y = reshape(indexing.index_select(op, weight, 0, at), op.shape)
        if padding < 0 or (isinstance(at, Tensor) and not (at == padding).any()):
            return y
        return elementwise(
            "where({0} == {1}, detach({2}), {2})", reshape(at, (*at.shape, 1)), padding, y
        )
    at = at if at.ndim else reshape(at, (1,))
    dims = list(at.dims) or [0]
    rows, units = table.shape
    options = {
        "vocabulary": rows,
        "units": units,
        "padding_index": padding if padding >= 0 else None,
    }
    node = arranged(at, dims) if at.dims else filled(at, dims)
    node = layer("embedding", (*node.shape, units), [node], options, weight=table)
    return reshape(Value(node, (*at.shape, units), (*dims, at.ndim)), op.shape)


def embedding_bag(op: Op, weight: Operand, at: Value, starts: Any, *options: Any) -> list[Value]:
    """Of bags of one size, as for an input of two dims."""
    by_frequency, mode, _, factors, _, padding = options
    size = at.shape[0] // op.shape[0]
    is_regular = isinstance(starts, Tensor) and starts.tolist() == [*range(0, at.shape[0], size)]
    if not is_regular or padding >= 0:
        raise UnsupportedError("it needs an input of two dims, and no padding_idx")
    rows = embedding(replace(op, shape=(*at.shape, op.shape[1])), weight, at, -1, by_frequency)
    if factors is not None:
        rows = elementwise("{0} * {1}", rows, reshape(factors, (*at.shape, 1)))
    rows = reshape(rows, (op.shape[0], size, op.shape[1]))
    return [
        first_maximum(rows, 1) if mode == 2 else reduce(("sum", "mean")[mode], rows, [1], False)
    ]


def _dropped(x: Operand, rate: float) -> Value:
    x = value(x)
    return (
        _in_place("dropout", x, along(x, *long_dims(x.shape)).dims, {"rate": rate}) if rate else x
    )


def dropout(op: Op, x: Operand, rate: float, trains: bool | None) -> list[Operand]:
    if trains is False or not op.draws_in_evaluation or rate in (0, 1):
        return [x if trains is False else _dropped(x, rate)]
    chances = draw("uniform")(replace(op, shape=value(x).shape))
    return [elementwise("{0} * ({1} >= {2}) / {3}", x, chances, rate, 1 - rate)]


def bernoulli(op: Op, x: Operand, chance: Operand | None = None, *_: Any) -> Value:
    """Stochastic depth and channel dropout divide it by the chance, which evaluation gives them."""
    chance = x if chance is None else chance
    if isinstance(chance, Tensor) and not value(chance).dims:
        chance = float(chance.flatten()[0])
    if op.draws_in_evaluation or not isinstance(chance, int | float):
        return elementwise("{0} < {1}", draw("uniform")(op), chance)
    return _dropped(expand(float(chance), op.shape), 1 - chance)


def draw(distribution: str) -> Lowering:
    def lower(op: Op, *_: Any) -> Value:
        dims = long_dims(op.shape)
        if distribution == "normal" and not op.draws_in_evaluation:
            return _in_place("gaussian_noise", expand(0.0, op.shape), dims, {"std": 1})
        shape = tuple(op.shape[dim] for dim in dims)
        return Value(Draw(shape, text=f"{distribution}({shape})"), op.shape, tuple(dims))

    return lower


def _first_state(state: Operand, index: int, directions: int) -> Node:
    part = narrow(state, 0, range(index * directions, (index + 1) * directions))
    return filled(reshape(part, (math.prod(part.shape),)), [0])


def recurrent(kind: str) -> Lowering:
    def lower(op: Op, x: Operand, first: Any, weights: list[Operand], *options: Any) -> list[Value]:
        has_bias, depth, rate, trains, is_bidirectional, batch_first = options
        states, directions = first if kind == "lstm" else [first], 1 + is_bidirectional
        keys = [
            f"{part}_{side}_l0"
            for part in ["weight", "bias"][: 1 + has_bias]
            for side in ("ih", "hh")
        ]
        keys += [f"{key}_reverse" for key in keys if is_bidirectional]
        y, dims = value(x), (1 if batch_first else 0, 2)
        if (
            len(weights) != depth * len(keys)
            or not all(map(stored, weights))
            or y.shape[1 - dims[0]] > 1
        ):
            raise UnsupportedError(
                "it needs stored weights, no projection, and one sequence in an example"
            )
        is_zero = all(isinstance(state, Tensor) and not state.any() for state in states)
        units = value(states[0]).shape[2]
        finals: list[list[Value]] = [[] for _ in states]
        for index in range(depth):
            y = _dropped(y, rate) if index and trains else y
            inputs = [
                filled(y, dims),
                *(_first_state(s, index, directions) for s in states if not is_zero),
            ]
            own = dict(zip(keys, map(stored, weights[index * len(keys) :]), strict=False))
            shape = (inputs[0].shape[0], directions * units)
            for final, output in reversed(list(zip(finals, [None, "cell"], strict=False))):
                written = {
                    "units": units,
                    "bidirectional": is_bidirectional,
                    "bias": has_bias,
                    "output": output,
                }
                node = layer(kind, shape, inputs, written, **own)
                final.append(
                    reshape(
                        whole(layer("final_state", shape[1:], [node], {})), (directions, 1, units)
                    )
                )
            y = y.like(node, dims)
        return [y, *(concatenate(final, 0) for final in finals)]

    return lower
