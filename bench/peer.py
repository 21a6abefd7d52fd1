#!/usr/bin/env python3
"""The benchmark jobs as a careful PyTorch user writes them. Prints one JSON line.

usage: peer.py JOB [--compile] [--cuda] [--bf16] [--seconds S]
       torchrun --nproc-per-node 2 --master-addr 127.0.0.1 peer.py ...   (DistributedDataParallel)

PyTorch gets every advantage: data already in memory, no DataLoader, fused optimizers,
channels-last convolutions, and warm-up and compilation left out of the timing.
"""

import argparse
import ctypes
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from data import examples
from jobs import ALL_JOBS
from timing import examples_per_second


def mlp(*sizes: int, act: type[nn.Module]) -> list[nn.Module]:
    layers = [m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), act())]
    return layers[:-1]


def conv_bn(a: int, b: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(a, b, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(b)]


class Residual(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.main = nn.Sequential(*conv_bn(a, b, 3, b // a), nn.ReLU(True), *conv_bn(b, b))
        self.skip = nn.Sequential(*conv_bn(a, b, 1, 2)) if a != b else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.main(x) + self.skip(x), True)


class CharRnn(nn.Module):
    def __init__(self, cell: type[nn.LSTM | nn.GRU], units: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(128, 64), nn.Linear(units, 128)
        self.rnn = cell(64, units, num_layers=2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(self.embed(x))[0])


class Decoder(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.position = nn.Parameter(0.02 * torch.randn(length, width))
        self.body = nn.Sequential(
            *(Decoder(width, heads) for _ in range(depth)),
            nn.LayerNorm(width),
            nn.Linear(width, vocabulary, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.body(self.embed(x) + self.position)


def resnet(width: int) -> nn.Module:
    widths = [width * 2 ** (i // 2) for i in range(6)]
    return nn.Sequential(
        *conv_bn(1, width),
        nn.ReLU(True),
        *(Residual(a, b) for a, b in pairwise([width, *widths])),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, 10),
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        *mlp(3136, 128, 10, act=nn.ReLU),
    )


def rectified(*layers: nn.Module) -> list[nn.Module]:
    return [m for layer in layers for m in (layer, nn.ReLU(True))]


def odd() -> nn.Module:
    convolutions = rectified(
        nn.Conv2d(1, 19, 5),
        nn.Conv2d(19, 37, 5, 2, 2),
        nn.Conv2d(37, 53, 3),
        nn.Conv2d(53, 75, 4, 3),
    )
    return nn.Sequential(*convolutions, nn.Flatten(), *mlp(675, 101, 10, act=nn.ReLU))


def depthwise() -> nn.Module:
    layers = rectified(nn.Conv2d(1, 32, 3, padding=1))
    for a, b, stride in (32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2):
        layers += [nn.Conv2d(a, a, 3, stride, 1, groups=a, bias=False), nn.BatchNorm2d(a)]
        layers += [nn.ReLU(True), *conv_bn(a, b, 1), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))


def grouped() -> nn.Module:
    convolutions = rectified(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.Conv2d(32, 64, 3, padding=1, groups=32),
        nn.Conv2d(64, 128, 1, 2),
        nn.Conv2d(128, 128, 3, padding=1, groups=32),
        nn.Conv2d(128, 128, 3, padding=2, dilation=2, groups=16),
    )
    return nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def volume() -> nn.Module:
    convolutions = rectified(
        nn.Conv3d(1, 16, 3, 1, 1), nn.Conv3d(16, 32, 3, 1, 1), nn.Conv3d(32, 64, 3, 2, 1)
    )
    return nn.Sequential(*convolutions, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 10))


class Burgers(nn.Module):
    """The residual of Burgers' equation at the points (t, x)."""

    def __init__(self) -> None:
        super().__init__()
        self.u = nn.Sequential(*mlp(2, 64, 64, 64, 64, 1, act=nn.Tanh))

    def forward(self, points: Tensor) -> Tensor:
        u = self.u(points.requires_grad_())
        (first,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        u_t, u_x = first.split(1, 1)
        (second,) = torch.autograd.grad(u_x.sum(), points, create_graph=True)
        return u_t + u * u_x - 0.01 / torch.pi * second[:, 1:]


class Fourier(nn.Module):
    """It drops the high frequencies of one axis before it transforms the other."""

    def __init__(self, width: int = 32, modes: int = 12) -> None:
        super().__init__()
        self.modes, self.skip = modes, nn.Linear(width, width)
        self.weight = nn.Parameter(torch.randn(width, width, 2 * modes, modes, 2) / width**2)

    def forward(self, x: Tensor) -> Tensor:
        m = self.modes
        spectrum = torch.fft.fft(torch.fft.rfft(x.float(), dim=2)[:, :, :m], dim=1)
        kept = torch.cat([spectrum[:, :m], spectrum[:, -m:]], 1)
        mixed = torch.einsum("bxyi,ioxy->bxyo", kept, torch.view_as_complex(self.weight))
        padded = torch.cat([mixed[:, :m], torch.zeros_like(spectrum[:, m:-m]), mixed[:, m:]], 1)
        return F.gelu(torch.fft.irfft(torch.fft.ifft(padded, dim=1), x.shape[2], 2) + self.skip(x))


def fno() -> nn.Module:
    blocks = (Fourier() for _ in range(4))
    return nn.Sequential(nn.Linear(3, 32), *blocks, *mlp(32, 128, 1, act=nn.GELU))


class Mesh(nn.Module):
    def __init__(self, width: int = 64, depth: int = 4) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(8, width), nn.Linear(width, 3)
        blocks = [
            nn.Sequential(*mlp(2 * width, width, width, act=nn.SiLU), nn.LayerNorm(width))
            for _ in range(2 * depth)
        ]
        self.edges, self.nodes = nn.ModuleList(blocks[:depth]), nn.ModuleList(blocks[depth:])

    def forward(self, x: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        starts = x.shape[1] * torch.arange(len(x), device=x.device)[:, None]
        senders, receivers = (senders + starts).flatten(), (receivers + starts).flatten()
        h = self.encode(x).flatten(0, 1).float()
        for edge, node in zip(self.edges, self.nodes, strict=True):
            ends = torch.cat([h.index_select(0, senders), h.index_select(0, receivers)], 1)
            received = torch.zeros_like(h).index_add_(0, receivers, edge(ends).float())
            h = h + node(torch.cat([h, received], 1))
        return self.decode(h).unflatten(0, x.shape[:2])


MODELS: dict[str, Callable[[], nn.Module]] = {
    "surrogate": lambda: nn.Sequential(*mlp(16, 64, 64, 64, 4, act=nn.Tanh)),
    "mlp": lambda: nn.Sequential(nn.Flatten(), *mlp(784, 1024, 1024, 10, act=nn.ReLU)),
    "cnn": cnn,
    "resnet": lambda: resnet(32),
    "lstm": lambda: CharRnn(nn.LSTM, 256),
    "gpt": lambda: Gpt(128, 128, 192, 6, 4),
    "pinn": Burgers,
    "fno": fno,
    "mesh": Mesh,
    "odd": odd,
    "depthwise": depthwise,
    "grouped": grouped,
    "volume": volume,
    "gru": lambda: CharRnn(nn.GRU, 200),
    "small-batch": cnn,
    "resnet-gpu": lambda: resnet(128),
    "gpt-gpu": lambda: Gpt(50304, 1024, 768, 12, 12),
}


def load(job: str, device: torch.device) -> list[Tensor]:
    tensors = [torch.from_numpy(array) for array in examples(job)]
    if ALL_JOBS[job][0] in ("fashion", "volumes"):
        tensors[0] = tensors[0].movedim(-1, 1)
    return [(t if t.is_floating_point() else t.long()).to(device) for t in tensors]


def let_inductor_vectorize() -> None:
    """conda-forge's builds do not link SLEEF to what they compile, and fall back on scalar code."""
    sleef = Path(sys.prefix, "lib", "libsleef.so")
    if sleef.exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        importlib.import_module("torch._inductor.config").cpp.vec_isa_ok = True


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=MODELS)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()

    ranks, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    device = (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if args.cuda
        else torch.device("cpu")
    )
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    batch = ALL_JOBS[args.job][1]
    *xs, y = load(args.job, device)
    model = MODELS[args.job]().to(device)
    if args.job != "fno":  # whose weights have five axes, but are no convolution's
        model.to(memory_format=torch.channels_last_3d if xs[0].ndim == 5 else torch.channels_last)
    if args.job.startswith("resnet"):
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    parameters = sum(p.numel() for p in model.parameters())
    if ranks > 1:
        dist.init_process_group("nccl" if args.cuda else "gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def objective(inputs: list[Tensor], target: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, args.bf16 or args.job.endswith("-gpu")):
            out = model(*inputs)
            if target.is_floating_point():
                return F.mse_loss(out, target)
            return F.cross_entropy(out.flatten(0, -2), target.flatten())

    mode = "reduce-overhead" if args.cuda else None
    if args.compile:
        let_inductor_vectorize()
    measure = torch.compile(objective, mode=mode) if args.compile else objective

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            rows = torch.randint(len(y), (batch // ranks,), device=device)
            optimizer.zero_grad()
            loss = measure([x[rows] for x in xs], y[rows])
            loss.backward()
            optimizer.step()
        loss.item()
        seconds = torch.tensor(time.perf_counter() - start, device=device)
        if ranks > 1:  # so that all decide on the same number of steps
            dist.broadcast(seconds, 0)
        return float(seconds)

    speed = examples_per_second(run, batch, args.seconds)
    if rank == 0:
        print(json.dumps({"parameters": parameters, "examples_per_second": speed}))
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
