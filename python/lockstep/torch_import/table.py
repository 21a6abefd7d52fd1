"""How each ATen op is lowered. PyTorch decomposes every other op into the core ones here.

A key lists overloads. A string is an element-wise formula, in which {0} is the first argument. A
function gets the op and all arguments of its schema, with dims counted from 0. A pair has a second
lowering, for complex operands.
"""

from typing import Any

import torch

from . import arithmetic as a
from . import fourier as c
from . import indexing, layers, patterns, products, shapes, windows
from .attention import attention
from .values import elementwise

DECOMPOSED = object()  # a core op that PyTorch's own reference implementation breaks down further


def _moves(lowering: a.Lowering, operands: int = 1) -> tuple[a.Lowering, a.Lowering]:
    return lowering, c.by_parts(lowering, operands)


# With a gradient of 0 at the origin.
_ANGLE = (
    "atan2(where(({0} == 0) & ({1} == 0), detach({0}), {0}), "
    "where(({0} == 0) & ({1} == 0), detach({1}), {1}))"
)
_NORM = "({2} ** 2 + {3} ** 2)"
_PRODUCT = c.function("{0} * {2} - {1} * {3}", "{0} * {3} + {1} * {2}")
_QUOTIENT = c.function("({0} * {2} + {1} * {3}) / " + _NORM, "({1} * {2} - {0} * {3}) / " + _NORM)

_ROWS: dict[str, Any] = {
    # Arithmetic
    "add.Tensor add.Scalar": _moves(a.add("+"), 2),
    "sub.Tensor sub.Scalar": _moves(a.add("-"), 2),
    "mul.Tensor mul.Scalar": (patterns.multiply, c.scaled("*", _PRODUCT)),
    "div.Tensor div.Scalar": (a.divide, c.scaled("/", _QUOTIENT)),
    "div.Tensor_mode div.Scalar_mode": a.divide,
    "remainder.Tensor remainder.Scalar": "{0} % {1}",
    "fmod.Tensor fmod.Scalar": "fmod({0}, {1})",
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": "{0} ** {1}",
    "neg": ("-{0}", c.function("-{0}", "-{1}")),
    "abs": ("abs({0})", lambda op, z: a.vector_norm(op, z.pair, 2, len(op.shape), False)),
    "exp": ("exp({0})", c.function("exp({0}) * cos({1})", "exp({0}) * sin({1})")),
    "reciprocal": "1 / {0}",
    "atan2": _ANGLE.format("{0}", "{1}"),
    "sinc": "where({0} == 0, 1, sin(pi * {0}) / where({0} == 0, 1, pi * {0}))",
    "erfc": "1 - erf({0})",
    "exp2": "2.0 ** {0}",
    "hypot": "sqrt({0} ** 2 + {1} ** 2)",
    "logaddexp": a.LOG_ADD_EXP,
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "clamp clamp.Tensor": a.clamp,
    **{
        name: f"{name}({{0}})"
        for name in ("sqrt", "rsqrt", "expm1", "log", "log1p", "log2", "log10", "erf")
    },
    **{name: f"{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": f"arc{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        name: f"{name}({{0}})"
        for name in ("floor", "ceil", "trunc", "round", "sign", "isnan", "isinf")
    },
    # Activations
    **{name: f"{name}({{0}})" for name in ("relu", "sigmoid", "silu", "mish")},
    "leaky_relu": "leaky_relu({0}, {1})",
    "hardtanh": "where({0} <= {1}, {1}, where({0} >= {2}, {2}, {0}))",  # no gradient at a bound
    "hardsigmoid": "where({0} <= -3, 0, where({0} >= 3, 1, ({0} + 3) / 6))",
    "hardswish": "where({0} <= -3, 0, where({0} >= 3, {0}, {0} * ({0} + 3) / 6))",
    "gelu": a.gelu,
    "elu": a.elu,
    "softplus": a.softplus,
    "prelu": a.prelu,
    # Comparisons and logic
    "eq.Tensor eq.Scalar": "{0} == {1}",
    "ne.Tensor ne.Scalar": "{0} != {1}",
    "lt.Tensor": "{0} < {1}",
    "lt.Scalar": patterns.comparison("<"),
    "le.Tensor": "{0} <= {1}",
    "le.Scalar": patterns.comparison("<="),
    "gt.Tensor": "{0} > {1}",
    "gt.Scalar": patterns.comparison(">"),
    "ge.Tensor": "{0} >= {1}",
    "ge.Scalar": patterns.comparison(">="),
    "where.self": "where({0}, {1}, {2})",
    "logical_not": "{0} == 0",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) != ({1} != 0)",
    "logical_and bitwise_and.Tensor bitwise_and.Scalar": a.bitwise_and,
    "bitwise_or.Tensor bitwise_or.Scalar": a.bitwise("{0} | {1}", "{0} | {1}"),
    "bitwise_xor.Tensor bitwise_xor.Scalar": a.bitwise("{0} != {1}", "({0} | {1}) - ({0} & {1})"),
    "bitwise_not": a.bitwise("~{0}", "-{0} - 1"),
    # Along dims
    "sum.dim_IntList": (a.reduction("sum"), c.linear_reduction("sum")),
    "mean.dim": (a.reduction("mean"), c.linear_reduction("mean")),
    "prod.dim_int": a.reduction("prod"),
    "amax": a.reduction("max"),
    "amin": a.reduction("min"),
    "any any.dim any.dims": a.reduction("max", of="{0} != 0"),
    "logsumexp": a.reduction("logsumexp"),
    **{name: a.total(name) for name in ("mean", "prod", "max", "min")},
    "var.dim var.correction": a.variance,
    "var_mean.correction": a.with_mean(a.variance),
    "std.correction": a.deviation,
    "std_mean.correction": a.with_mean(a.deviation),
    "linalg_vector_norm": a.vector_norm,
    "_cdist_forward": a.distances,
    "_pdist_forward": a.pair_distances,
    "_softmax": a.along_dim("softmax"),
    "_log_softmax": a.along_dim("log_softmax"),
    "cumsum": a.along_dim("cumsum"),
    "cumprod": a.cumulative("{0} * {1}"),
    "cummax": a.cumulative_extreme(">="),
    "cummin": a.cumulative_extreme("<="),
    "logcumsumexp": a.cumulative(a.LOG_ADD_EXP),
    "median": a.total_median,
    "median.dim": a.median,
    "bucketize.Tensor": a.bucketize,
    "argmax": a.position("argmax"),
    "argmin": a.position("argmin"),
    "max.dim": a.extreme("argmax"),
    "min.dim": a.extreme("argmin"),
    "sort sort.stable": a.sort,
    "topk": a.top,
    # Shapes and types
    "alias clone": (shapes.same, shapes.same),
    "detach": _moves(lambda op, x: elementwise("detach({0})", x)),
    "_to_copy": (a.cast, c.cast),
    "copy": (shapes.copy, c.copy),
    "view squeeze.dim squeeze.dims unsqueeze": _moves(shapes.reshape),
    "permute": _moves(shapes.permute),
    "expand": _moves(shapes.expand),
    "select.int": _moves(shapes.select),
    "slice.Tensor": (shapes.cut, c.cut),
    "split_with_sizes": _moves(shapes.split),
    "cat": _moves(shapes.cat),
    "flip": _moves(shapes.flip),
    "roll": (shapes.roll, c.roll),
    "repeat": shapes.repeat,
    "unfold": shapes.unfold,
    "diagonal as_strided": shapes.rearrange,
    "slice_scatter": (shapes.slice_scatter, c.slice_scatter),
    "select_scatter": _moves(shapes.select_scatter, 2),
    "constant_pad_nd": (shapes.pad("constant"), c.pad),
    "reflection_pad1d reflection_pad2d reflection_pad3d": shapes.pad("reflect"),
    "replication_pad1d replication_pad2d replication_pad3d": shapes.pad("edge"),
    "_pad_circular": shapes.pad("wrap"),
    # Indices
    "index.Tensor": _moves(indexing.index),
    "index_select": _moves(indexing.index_select),
    "gather": indexing.gather,
    "index_put": indexing.index_put,
    "scatter.src scatter.value scatter_reduce.two": indexing.scatter,
    "scatter_add": indexing.scatter_add,
    "masked_scatter": indexing.masked_scatter,
    "grid_sampler_2d col2im": DECOMPOSED,
    # Products
    "linear": products.linear,
    "bilinear": products.bilinear,
    "addmm": products.addmm,
    "matmul mm bmm": (products.matmul, c.matmul),
    "einsum": (products.einsum, c.einsum),
    "scaled_dot_product_attention": attention,
    # Grids
    "convolution": windows.convolution,
    **{f"max_pool{n}d_with_indices": windows.max_pool(n) for n in (2, 3)},
    **{f"avg_pool{n}d": windows.avg_pool(n) for n in (2, 3)},
    "_adaptive_avg_pool2d _adaptive_avg_pool3d": windows.adaptive_pool("avg"),
    "adaptive_max_pool2d adaptive_max_pool3d": windows.adaptive_pool("max"),
    **{
        f"upsample_nearest{n}d.vec _upsample_nearest_exact{n}d.vec": windows.resample(n)
        for n in (1, 2, 3)
    },
    "upsample_linear1d.vec": windows.resample(1),
    "upsample_bilinear2d.vec upsample_bicubic2d.vec": windows.resample(2),
    "_upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec": windows.resample(2),
    "upsample_trilinear3d.vec": windows.resample(3),
    # Other layers
    "layer_norm": layers.layer_norm,
    "native_layer_norm": layers.native_layer_norm,
    "rms_norm": layers.rms_norm,
    "native_group_norm": layers.group_norm,
    "_native_batch_norm_legit_functional _native_batch_norm_legit_no_training": layers.batch_norm,
    "_native_batch_norm_legit.no_stats": layers.normalize_channels,
    "embedding": layers.embedding,
    "_embedding_bag _embedding_bag_forward_only": layers.embedding_bag,
    "lstm.input": layers.recurrent("lstm"),
    "gru.input": layers.recurrent("gru"),
    "rnn_tanh.input": layers.recurrent("rnn"),
    # Random draws
    "native_dropout": layers.dropout,
    "bernoulli bernoulli.p": layers.bernoulli,
    "rand rand_like": layers.draw("uniform"),
    "randn randn_like": layers.draw("normal"),
    # Complex numbers
    "_fft_r2c": (c.rfft, c.rfft),
    "_fft_c2c": (None, c.fft),
    "_fft_c2r": (None, c.irfft),
    "view_as_real": (None, c.view_as_real),
    "view_as_complex": (None, c.view_as_complex),
    "complex": (None, c.of_parts("{0}", "{1}")),
    "polar": (None, c.of_parts("{0} * cos({1})", "{0} * sin({1})")),
    "_conj": (None, c.function("{0}", "-{1}")),
    "angle": ("where({0} < 0, pi, 0)", c.function(_ANGLE.format("{1}", "{0}"))),
}


def overload(name: str) -> Any:
    packet, _, which = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), which or "default")


TABLE = {overload(name): row for names, row in _ROWS.items() for name in names.split()}
TABLE[layers.WEIGHTED] = lambda *x: layers.batch_norm(*x)[0]

# These read only the shapes of their arguments, so their results are constants.
OF_SHAPES = {overload(name) for name in ("full_like", "empty_like", "fill.Scalar")}

# Core ops that never reach the table: shapes are static, constants are computed during conversion,
# and export makes every op functional and pools in two dims or three.
_RESOLVED_EARLIER = (
    "arange.start_step full scalar_tensor empty.memory_format empty_strided sym_size.int sym_numel "
    "sym_stride.int sym_storage_offset sym_is_contiguous resize_ atan2.out "
    "_native_batch_norm_legit avg_pool1d adaptive_avg_pool1d"
)


def core_coverage() -> tuple[list[str], list[str]]:
    """The core ATen ops that are covered, and those that are missing."""
    packets = [getattr(torch.ops.aten, name) for name in _aten_names()]
    ops = {getattr(packet, name) for packet in packets for name in packet.overloads()}
    known = {*TABLE, *OF_SHAPES, *map(overload, _RESOLVED_EARLIER.split())}
    core = [op for op in ops if torch.Tag.core in op.tags and "backward" not in op.name()]
    covered, missing = (
        sorted(op.name().removeprefix("aten::") for op in core if (op in known) == side)
        for side in (True, False)
    )
    return covered, missing


def _aten_names() -> set[str]:
    """`dir` lists only the ops that have been used."""
    names = torch._C._dispatch_get_all_op_names()
    return {name[6:].partition(".")[0] for name in names if name.startswith("aten::")}
