"""Layers that models write out in plain ops."""

from .arithmetic import Lowering
from .arithmetic import multiply as multiply_elements
from .layers import dropout, layer, stored
from .nodes import Draw, Expression, Node, UnsupportedError
from .values import Op, Operand, Value, elementwise, expand


def _operands(x: Node | None, text: str) -> tuple[Node | None, ...]:
    found = x.inputs if isinstance(x, Expression) and x.text == text else ()
    return (*found, None, None)[:2]


def _number(x: Node | None) -> float:
    """0 for what is no plain positive number."""
    is_number = isinstance(x, Expression) and not x.inputs and x.text[0].isdigit()
    return float(x.text) if isinstance(x, Expression) and is_number else 0


def _rms_norm(weight: Operand, y: Operand) -> Value | None:
    """weight * (x * rsqrt(mean(x ** 2) + eps)), as the language models of transformers have it."""
    if not isinstance(y, Value) or y.dims[-1:] != (y.ndim - 1,) or not y.node.per_example:
        return None
    x, factor = _operands(y.node, "{0} * {1}")
    mean, eps = _operands(_operands(factor, "rsqrt({0})")[0], "{0} + {1}")
    squares = _operands(mean, f"mean({{0}}, axis={len(y.dims) - 1}, keepdims=True)")[0]
    base, exponent = _operands(squares, "{0} ** {1}")
    gain = stored(weight, y.shape[-1:])
    if not x or base is not x or _number(exponent) != 2 or not _number(eps) or not gain:
        return None
    return y.like(layer("rms_norm", x.shape, [x], {"eps": _number(eps)}, weight=gain))


def multiply(op: Op, a: Operand, b: Operand) -> Operand:
    return _rms_norm(a, b) or _rms_norm(b, a) or multiply_elements(op, a, b)


def comparison(sign: str) -> Lowering:
    """`rand(...) < rate`, if only training draws it, is the mask of a dropout."""

    def lower(op: Op, x: Value, rate: float) -> Value:
        draw = x.node
        is_of_training = not op.draws_in_evaluation and 0 < rate < 1
        if not (is_of_training and isinstance(draw, Draw) and draw.text.startswith("uniform")):
            return elementwise(f"{{0}} {sign} {{1}}", x, rate)
        if draw.is_mask:
            raise UnsupportedError("it makes several masks of one draw, and only in training")
        draw.is_mask = True
        kept = dropout(op, expand(1.0, op.shape), rate, True)[0]
        return elementwise("{0} == 0" if "<" in sign else "{0} != 0", kept)

    return lower
