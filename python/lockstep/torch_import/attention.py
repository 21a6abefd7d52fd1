"""`scaled_dot_product_attention`: the fused layer where it can be, and otherwise its definition."""

import math
from typing import Any

import torch
from torch import Tensor

from . import nodes
from .arithmetic import along_dim
from .layers import dropout, layer
from .nodes import Node
from .products import einsum
from .values import (
    Op,
    Operand,
    Value,
    elementwise,
    expand,
    filled,
    permute,
    reduce,
    reshape,
    select,
    value,
)


def _causal(queries: int, keys: int) -> Tensor:
    return torch.ones(queries, keys, dtype=torch.bool).tril()


def _is_bool(mask: Value) -> bool:
    """Or only zeros and -inf, which is what nn.MultiheadAttention makes of bools."""
    base = nodes.view_base(mask.node)
    texts = [getattr(x, "text", "") for x in (base, *base.inputs[1:])]
    is_choice = texts[0] == "where({0}, {1}, {2})" and set(texts[1:]) == {"0.0", "-inf"}
    return mask.dtype == torch.bool or is_choice


def _read_mask(mask: Any, queries: int, keys: int) -> tuple[bool, Value | None] | None:
    """Whether it is causal, and which keys count. None if it says more than that."""
    is_causal, real = False, None
    for factor in () if mask is None else getattr(mask, "factors", ()) or (mask,):
        if isinstance(factor, Tensor):
            seen = factor if factor.dtype == torch.bool else factor == 0
            if factor.dtype != torch.bool and not (seen | (factor <= -1e9)).all():
                return None
            if not seen.all() and not (seen == _causal(queries, keys)).all():
                return None
            is_causal |= not seen.all()
        elif not _is_bool(factor) or any(map(factor.varies, range(factor.ndim - 1))) or keys == 1:
            return None
        else:
            factor = factor if factor.dtype == torch.bool else elementwise("{0} == 0", factor)
            while factor.ndim > 1:
                factor = select(factor, 0, 0)
            real = (
                expand(factor, (keys,)) if real is None else elementwise("{0} & {1}", real, factor)
            )
    return is_causal, real


def _sequence(x: Value) -> Node:
    """[time, heads x width], where all dims before the time are heads."""
    x = permute(x, [x.ndim - 2, *range(x.ndim - 2)])
    return filled(reshape(x, (x.shape[0], math.prod(x.shape[1:]))), [0, 1])


def _packed(parts: list[Node]) -> Node | None:
    """The array that has the three side by side, if they are all of one."""
    base, (steps, width) = nodes.view_base(parts[0]), parts[0].shape
    if math.prod(base.shape) != 3 * steps * width or any(
        nodes.view_base(x) is not base for x in parts
    ):
        return None
    thirds = torch.arange(3 * steps * width).reshape(steps, 3, width).unbind(1)
    if all(torch.equal(nodes.view_positions(x), t) for x, t in zip(parts, thirds, strict=True)):
        return nodes.reshaped(base, (steps, 3 * width))
    return None


def _fused(op: Op, q: Value, k: Value, v: Value, is_causal: bool, real: Value | None) -> Value:
    heads, kv_heads = math.prod(q.shape[:-2]), math.prod(k.shape[:-2])
    options = {"heads": heads, "kv_heads": kv_heads if kv_heads != heads else None}
    options |= {"causal": is_causal, "project": False}
    inputs = [_sequence(x) for x in (q, k, v)]
    if packed := _packed(inputs) if real is None else None:
        inputs, options["packed"] = [packed], True
    if real is not None:
        inputs[1] = layer("mask", inputs[1].shape, [inputs[1], filled(real, [0])], {})
    steps, width = op.shape[-2:]
    node = layer("attention", (steps, heads * width), inputs, options)
    y = reshape(Value(node, node.shape, (0, 1)), (steps, *op.shape[:-2], width))
    return permute(y, [*range(1, y.ndim - 1), 0])


def _defined(op: Op, q: Value, k: Value, v: Value, mask: Any, rate: float, scale: float) -> Value:
    scores = einsum(op, "...qd,...kd->...qk", [elementwise("{0} * {1}", q, scale), k])
    last, seen = scores.ndim - 1, None
    if mask is not None:
        visible = mask if mask.dtype == torch.bool else None
        if visible is None:
            scores = elementwise("{0} + {1}", scores, mask)
            visible = (
                mask > -math.inf if isinstance(mask, Tensor) else elementwise("{0} > -inf", mask)
            )
        # A query that sees no key gives zeros, and no NaN.
        if not isinstance(visible, Tensor) or not visible.any(-1).all():
            seen = reduce("max", visible, [value(visible).ndim - 1], True)
        if mask.dtype == torch.bool:
            hidden = -math.inf if seen is None else elementwise("where({0}, -inf, 0)", seen)
            scores = elementwise("where({0}, {1}, {2})", visible, scores, hidden)
        elif seen is not None:
            scores = elementwise("where({0}, {1}, 0)", seen, scores)
    weights = dropout(op, along_dim("softmax")(op, scores, last), rate, True)[0]
    y = einsum(op, "...qk,...kd->...qd", [weights, v])
    return y if seen is None else elementwise("{0} * {1}", y, seen)


def _for_each_head(x: Value, heads: tuple[int, ...], is_grouped: bool) -> Value:
    if is_grouped and x.shape[-3] != heads[-1]:
        lead, (own, *rest) = x.shape[:-3], x.shape[-3:]
        x = expand(reshape(x, (*lead, own, 1, *rest)), (*lead, own, heads[-1] // own, *rest))
        x = reshape(x, (*lead, heads[-1], *rest))
    return expand(x, heads + x.shape[-2:])


def attention(
    op: Op, query: Operand, key: Operand, given: Operand, mask: Any, *options: Any
) -> Value:
    rate, is_causal, scale, is_grouped = options
    q = _for_each_head(value(query), op.shape[:-2], False)
    k, v = value(key), value(given)
    queries, keys, usual = q.shape[-2], k.shape[-2], q.shape[-1] ** -0.5
    scale = usual if scale is None else scale
    form = None if rate else _read_mask(mask, queries, keys)
    if not (form and is_grouped and k.shape[:-2] == v.shape[:-2] and k.shape[:-3] == q.shape[:-3]):
        k, v = (_for_each_head(x, op.shape[:-2], is_grouped) for x in (k, v))
    if form is None:
        return _defined(op, q, k, v, _causal(queries, keys) if is_causal else mask, rate, scale)
    if not math.isclose(scale, usual, rel_tol=1e-12):
        q = elementwise("{0} * {1}", q, scale / usual)
    return _fused(op, q, k, v, is_causal or form[0], form[1])
