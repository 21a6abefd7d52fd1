"""Makes a job of random layers, losses and data from a seed. The functions of a family each take
the shape of an example, and return some layers and the shape after them."""

import os

import numpy as np

USUAL_SEEDS = "0:20" if os.environ.get("LOCKSTEP_TEST_EXHAUSTIVE") else "0:8"
SEEDS = range(*map(int, os.environ.get("LOCKSTEP_TEST_SEEDS", USUAL_SEEDS).split(":")))
EXAMPLES = 5
SMOOTH = ["tanh", "gelu", "gelu_tanh", "silu", "mish", "softplus", "softsign", "elu", "sin"]


class Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.names = 0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def name(self):
        self.names += 1
        return f"n{self.names}"


def dense(m, shape):
    units = m.between(2, 5)
    options = {"activation": m.pick(*SMOOTH), "transpose": m.pick(True, False)}
    return [{"type": "dense", "units": units, **options}], [*shape[:-1], units]


def norm(m, shape):
    groups = m.pick(*(n for n in (1, 2, 3) if shape[-1] % n == 0))
    kinds = [{"type": kind} for kind in ("batch_norm", "layer_norm", "rms_norm", "l2_normalize")]
    return [m.pick(*kinds, {"type": "group_norm", "groups": groups}) | {"eps": 0.1}], shape


def pointwise(m, shape):
    slopes = {"type": "prelu", "shared_axes": m.pick([], [0], None)}
    return [m.pick("scale", slopes, "softmax", "log_softmax", *SMOOTH)], shape


def noise(m, shape):
    weight_noise = m.pick({"type": "drop_connect", "rate": 0.3}, {"type": "gaussian", "std": 0.1})
    layer = m.pick(
        {"type": "dropout", "rate": 0.2},
        {"type": "gaussian_noise", "std": 0.3},
        {"type": "random_flip", "axis": m.between(0, len(shape) - 1), "move_targets": False},
        {"type": "random_crop", "padding": 1, "move_targets": False},
        {"type": "dense", "units": shape[-1], "weight_noise": weight_noise},
    )
    return [layer], shape


def window(m, shape):
    kind = m.pick("conv", "conv", "locally_connected", "max_pool", "avg_pool")
    kernel, stride = m.between(1, min(3, *shape[:-1])), m.between(1, 2)
    padding = m.pick("same", "causal", 0, kernel // 2)
    added = kernel - 1 if isinstance(padding, str) else 2 * padding
    layer = {"type": f"{kind}{len(shape) - 1}d", "kernel": kernel, "stride": stride}
    layer |= {"padding": padding} | ({} if "pool" in kind else {"channels": m.between(2, 4)})
    places = [(n + added - kernel) // stride + 1 for n in shape[:-1]]
    return [layer], [*places, layer.get("channels", shape[-1])]


def enlarge(m, shape):
    if m.pick(True, False):
        return [{"type": "upsample", "factor": [1, 2]}], [shape[0], 2 * shape[1], shape[2]]
    stride, padding = m.between(1, 2), m.between(0, 1)
    extra = m.between(0, stride - 1)
    layer = {"type": "conv_transpose2d", "channels": 2, "kernel": 3, "stride": stride}
    places = [(n - 1) * stride + 3 - 2 * padding + extra for n in shape[:-1]]
    return [layer | {"padding": padding, "output_padding": extra}], [*places, 2]


def remember(m, shape):
    units, both = m.between(2, 3), m.pick(True, False)
    layer = {"type": m.pick("rnn", "gru", "lstm"), "units": units, "bidirectional": both}
    return [layer], [shape[0], units * (1 + both)]


def attend(m, shape):
    layer = {"type": "attention", "heads": 2, "units": 4, "causal": m.pick(True, False)}
    return ["position_embedding", layer], [shape[0], 4]


def fork(m, shape):
    """Two branches that share their parameters, and a layer that joins them."""
    start, left, right = m.name(), m.name(), m.name()
    kind, axis = m.pick("add", "subtract", "multiply", "average", "maximum", "merge"), m.pick(0, -1)
    layers = [
        {"type": "identity", "name": start},
        {"type": "dense", "name": left, "units": shape[-1]},
        {"type": "cos", "input": start},
        {"type": "dense", "name": right, "units": shape[-1], "share": left},
        {"type": kind, "inputs": [left, right]} | ({"axis": axis} if kind == "merge" else {}),
    ]
    shape = list(shape)
    shape[axis] *= 2 if kind == "merge" else 1
    return layers, shape


def stacked(m, shape):
    first, second, both, top = m.name(), m.name(), m.name(), m.name()
    inner, shape = m.pick(dense, norm, noise, window)(m, shape)
    layers = [
        {"type": "identity", "name": first},
        {"type": "sin", "name": second},
        {"type": "stack", "inputs": [first, second]},
        *inner,
        {"type": "identity", "name": both},
        {"type": "unstack", "name": top, "index": 0, "count": 2},
        {"type": "unstack", "name": f"{top}b", "input": both, "index": 1, "count": 2},
        {"type": "add", "inputs": [top, f"{top}b"]},
    ]
    return layers, shape


def summarise(m, shape):
    pools = [{"type": "global_pool", "mode": mode} for mode in ("avg", "max", "sum", "pnorm")]
    return m.pick(
        ([m.pick(*pools)], shape[-1:]),
        (["flatten"], [int(np.prod(shape))]),
        (["last_time_step"], shape[1:]),
        ([], shape),
    )


def choose_loss(m, rows, width):
    """A loss, and the fields that it reads."""
    size = (EXAMPLES, *rows)
    kind = m.pick(
        *("mse", "huber", "l2", "poisson", "squared_hinge", "cosine_proximity", "multi_label"),
        *("binary_cross_entropy", "kl_divergence", "cross_entropy", "cross_entropy"),
    )
    fields = {"y": m.rng.integers(0, 2, (*size, width)).astype("f8")}
    loss = {"type": kind, "target": "y"}
    if kind == "cross_entropy":
        fields["y"] = m.rng.integers(0, width, size)
        loss["class_weights"] = m.rng.uniform(0.5, 2, width).tolist()
    if m.pick(True, False):
        fields["counted"] = m.rng.random(size) < 0.8
        loss["mask"] = "counted"
    if m.pick(True, False):
        fields["weight"] = m.rng.uniform(0.5, 2, EXAMPLES)
        loss["sample_weight"] = "weight"
    return loss, fields


def random_job(seed):
    """The job's sections and its data. Odd seeds give sequences, whose padding is NaN."""
    m = Maker(seed)
    moves = [dense, norm, pointwise, noise, window, fork, stacked]
    shape = [m.between(4, 7) for _ in range(2 - seed % 2)] + [m.between(2, 3)]
    data = {"x": m.rng.normal(size=(EXAMPLES, *shape))}
    layers = []
    if seed % 2:
        data["real"] = m.rng.random((EXAMPLES, shape[0])) < 0.8
        data["real"][m.between(0, EXAMPLES - 1)] = False
        data["x"][~data["real"]] = np.nan
        layers.append({"type": "mask", "inputs": ["x", "real"]})
    moves += [remember, attend] if seed % 2 else [enlarge]
    for move in [dense, *(m.pick(*moves) for _ in range(m.between(3, 6))), summarise]:
        added, shape = move(m, shape)
        layers += added
    layers.append({"type": "dense", "units": 3})
    loss, fields = choose_loss(m, shape[:-1], 3)
    train = {"batch_size": EXAMPLES, "micro_batch_size": m.pick(None, None, 2, 3), "seed": seed}
    return {"layers": layers, "losses": [loss], "train": train}, data | fields
