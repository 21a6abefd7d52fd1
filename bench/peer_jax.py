#!/usr/bin/env python3
"""The benchmark jobs as a careful JAX user writes them, with Optax. Prints one JSON line.

usage: peer_jax.py JOB [--seconds S]

Drawing a batch, both passes and the update are one compiled function, whose buffers are donated.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from data import examples
from jobs import JOBS
from timing import examples_per_second

Tree = Any  # of arrays
Model = tuple[Tree, Callable[..., Array]]  # the parameters, and a function of them and the inputs
RNG = np.random.default_rng(0)
LOOPED = "surrogate", "mlp", "pinn"  # whose steps are so short that Python's calls may matter


def weight(*shape: int) -> Array:
    return jnp.asarray(RNG.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[:-1])), "float32")


def linear(*shape: int) -> Tree:
    return weight(*shape), jnp.zeros(shape[-1])


def affine(width: int) -> Tree:
    return jnp.ones(width), jnp.zeros(width)


def dense(p: Tree, x: Array) -> Array:
    return x @ p[0] + p[1]


def conv(w: Array, x: Array, stride: int = 1) -> Array:
    layouts = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layouts)


def norm(p: Tree, x: Array, axes: int | tuple[int, ...] = -1) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    return centred * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p[0] + p[1]


def mlp(*sizes: int, act: Callable[[Array], Array]) -> Model:
    def forward(p: Tree, x: Array) -> Array:
        for layer in p[:-1]:
            x = act(dense(layer, x))
        return dense(p[-1], x)

    return [linear(a, b) for a, b in pairwise(sizes)], forward


def classifier(*sizes: int) -> Model:
    layers, forward = mlp(*sizes, act=jax.nn.relu)
    return layers, lambda p, x: forward(p, x.reshape(len(x), -1))


def cnn() -> Model:
    head, classify = classifier(3136, 128, 10)

    def forward(p: Tree, x: Array) -> Array:
        for w, bias in p["convs"]:
            half = x.shape[1] // 2
            x = jax.nn.relu(conv(w, x) + bias).reshape(len(x), half, 2, half, 2, -1).max((2, 4))
        return classify(p["head"], x)

    return {"convs": [linear(3, 3, 1, 32), linear(3, 3, 32, 64)], "head": head}, forward


def resnet() -> Model:
    def unit(a: int, b: int, kernel: int = 3) -> Tree:
        return weight(kernel, kernel, a, b), affine(b)

    def conv_bn(p: Tree, x: Array, stride: int = 1) -> Array:
        return norm(p[1], conv(p[0], x, stride), (0, 1, 2))

    def forward(p: Tree, x: Array) -> Array:
        x = jax.nn.relu(conv_bn(p["stem"], x))
        for first, second, skip in p["blocks"]:
            y = conv_bn(second, jax.nn.relu(conv_bn(first, x, 2 if skip else 1)))
            x = jax.nn.relu(y + (conv_bn(skip, x, 2) if skip else x))
        return dense(p["head"], x.mean((1, 2)))

    widths = pairwise([32, 32, 32, 64, 64, 128, 128])
    blocks = [(unit(a, b), unit(b, b), unit(a, b, 1) if a != b else None) for a, b in widths]
    return {"stem": unit(1, 32), "blocks": blocks, "head": linear(128, 10)}, forward


def lstm(units: int = 256) -> Model:
    def cell(recurrent: Array, state: Tree, term: Array) -> Tree:
        i, f, g, o = jnp.split(term + state[0] @ recurrent, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def forward(p: Tree, tokens: Array) -> Array:
        x, zeros = p["embed"][tokens.T], jnp.zeros((len(tokens), units))
        for inward, recurrent in p["layers"]:
            _, x = lax.scan(partial(cell, recurrent), (zeros, zeros), dense(inward, x))
        return dense(p["head"], x).swapaxes(0, 1)

    layers = [(linear(width, 4 * units), weight(units, 4 * units)) for width in (64, units)]
    return {"embed": weight(128, 64), "layers": layers, "head": linear(units, 128)}, forward


def gpt(width: int = 192, heads: int = 6) -> Model:
    def block() -> Tree:
        attention = affine(width), linear(width, 3 * width), linear(width, width)
        return *attention, affine(width), linear(width, 4 * width), linear(4 * width, width)

    def forward(p: Tree, tokens: Array) -> Array:
        x = p["embed"][tokens] + p["position"]
        for first, qkv, out, second, up, down in p["blocks"]:
            parts = jnp.split(dense(qkv, norm(first, x)), 3, -1)
            q, k, v = (part.reshape(*tokens.shape, heads, -1) for part in parts)
            x += dense(out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x += dense(down, jax.nn.gelu(dense(up, norm(second, x))))
        return norm(p["norm"], x) @ p["head"]

    tables = {"embed": weight(128, width), "position": weight(128, width)}
    head = {"norm": affine(width), "head": weight(width, 128)}
    return {**tables, "blocks": [block() for _ in range(4)], **head}, forward


def pinn() -> Model:
    """Its derivatives are in forward mode, which suits two inputs best."""
    layers, network = mlp(2, 64, 64, 64, 64, 1, act=jnp.tanh)

    def along(f: Callable[[Array], Tree], axis: int) -> Callable[[Array], Tree]:
        return lambda x: jax.jvp(f, (x,), (jnp.zeros_like(x).at[:, axis].set(1),))

    def forward(p: Tree, points: Array) -> Array:
        _, u_t = along(partial(network, p), 0)(points)
        (u, u_x), (_, u_xx) = along(along(partial(network, p), 1), 1)(points)
        return u_t + u * u_x - 0.01 / jnp.pi * u_xx

    return layers, forward


def fno(m: int = 12) -> Model:
    gelu = partial(jax.nn.gelu, approximate=False)
    head, project = mlp(32, 128, 1, act=gelu)

    def forward(p: Tree, x: Array) -> Array:
        x = dense(p["lift"], x)
        for w, skip in p["blocks"]:
            spectrum = jnp.fft.fft(jnp.fft.rfft(x, axis=2)[:, :, :m], axis=1)
            kept = jnp.concatenate([spectrum[:, :m], spectrum[:, -m:]], 1)
            mixed = jnp.einsum("bxyi,xyio->bxyo", kept, lax.complex(w[0], w[1]))
            parts = mixed[:, :m], jnp.zeros_like(spectrum[:, m:-m]), mixed[:, m:]
            y = jnp.fft.irfft(jnp.fft.ifft(jnp.concatenate(parts, 1), axis=1), x.shape[2], 2)
            x = gelu(y + dense(skip, x))
        return project(p["head"], x)

    blocks = [(weight(2, 2 * m, m, 32, 32), linear(32, 32)) for _ in range(4)]
    return {"lift": linear(3, 32), "blocks": blocks, "head": head}, forward


def mesh(width: int = 64) -> Model:
    def block(p: Tree, *parts: Array) -> Array:
        return norm(p[2], dense(p[1], jax.nn.silu(dense(p[0], jnp.concatenate(parts, 1)))))

    def forward(p: Tree, x: Array, senders: Array, receivers: Array) -> Array:
        starts = x.shape[1] * jnp.arange(len(x))[:, None]
        senders, receivers = (senders + starts).ravel(), (receivers + starts).ravel()
        h = dense(p["encode"], x).reshape(-1, width)
        for edge, node in p["blocks"]:
            messages = block(edge, h[senders], h[receivers])
            h += block(node, h, jax.ops.segment_sum(messages, receivers, len(h)))
        return dense(p["decode"], h).reshape(*x.shape[:2], -1)

    def weights() -> Tree:
        return linear(2 * width, width), linear(width, width), affine(width)

    blocks = [(weights(), weights()) for _ in range(4)]
    return {"encode": linear(8, width), "blocks": blocks, "decode": linear(width, 3)}, forward


MODELS: dict[str, Callable[[], Model]] = {
    "surrogate": lambda: mlp(16, 64, 64, 64, 4, act=jnp.tanh),
    "mlp": lambda: classifier(784, 1024, 1024, 10),
    **{model.__name__: model for model in (cnn, resnet, lstm, gpt, pinn, fno, mesh)},
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=MODELS)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    batch, data = JOBS[args.job][1], [jnp.asarray(array) for array in examples(args.job)]
    parameters, forward = MODELS[args.job]()
    optimizer = optax.sgd(0.05, 0.9) if args.job == "resnet" else optax.adamw(1e-3)
    state = parameters, optimizer.init(parameters), jax.random.key(0)

    def objective(p: Tree, fields: list[Array]) -> Array:
        out, target = forward(p, *fields[:-1]), fields[-1]
        if target.dtype == out.dtype:
            return jnp.mean((out - target) ** 2)
        return optax.softmax_cross_entropy_with_integer_labels(out, target).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(state: Tree, data: list[Array]) -> Tree:
        p, moments, key = state
        key, draw = jax.random.split(key)
        rows = jax.random.randint(draw, (batch,), 0, len(data[0]))
        gradients = jax.grad(objective)(p, [field[rows] for field in data])
        updates, moments = optimizer.update(gradients, moments, p)
        return optax.apply_updates(p, updates), moments, key

    def called(state: Tree, data: list[Array], steps: int) -> Tree:
        for _ in range(steps):
            state = step(state, data)
        return state

    @partial(jax.jit, donate_argnums=0)
    def looped(state: Tree, data: list[Array], steps: int) -> Tree:
        return lax.fori_loop(0, steps, lambda _, before: step(before, data), state)

    def run(way: Callable[..., Tree], steps: int) -> float:
        nonlocal state
        start = time.perf_counter()
        state = jax.block_until_ready(way(state, data, steps))
        return time.perf_counter() - start

    ways = [called, looped] if args.job in LOOPED else [called]  # a loop may lose its threads
    speed = max(examples_per_second(partial(run, way), batch, args.seconds) for way in ways)
    print(json.dumps({"examples_per_second": speed}))


if __name__ == "__main__":
    main()
