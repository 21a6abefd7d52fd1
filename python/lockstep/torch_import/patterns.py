"""Layers that models write out in plain ops."""

from .arithmetic import multiply as multiply_elements
from .layers import layer, stored
from .nodes import Expression, Node
from .values import Op, Operand, Value


def _operands(x: Node | None, text: str) -> tuple[Node | None, Node | None]:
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
