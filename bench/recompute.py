#!/usr/bin/env python3
"""Peak memory and speed with and without `recompute`, beside PyTorch's activation checkpointing.

Run it with a Python that has torch. The model is 24 residual MLP blocks over 1,024
positions. Each side runs as one process, with a thread for each core.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from compare import CORES, Result, launch
from data import store

BLOCKS, POSITIONS, FEATURES, WIDTH, BATCH = 24, 1024, 8, 64, 8

JOB = f"""
data:
  train: {{x: "data.h5:/x", y: "data.h5:/y"}}
blocks:
  residual:
    layers:
      - layer_norm
      - {{type: dense, units: {4 * WIDTH}, activation: gelu}}
      - {{type: dense, name: branch, units: {WIDTH}}}
      - {{type: add, inputs: [input, branch]}}
layers:
  - {{type: dense, units: {WIDTH}}}
  - {{type: residual, name: blocks, repeat: {BLOCKS}}}
  - {{type: dense, units: 1}}
losses:
  - {{type: mse, target: y}}
train: {{batch_size: {BATCH}, log_every: 1, optimizer: {{type: adam, lr: 0.001}}}}
"""


def train_pytorch(steps: int, recompute: bool) -> float:
    """Gives the examples a second of the median step after the first."""
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    class Residual(nn.Sequential):
        def add_branch(self, x: torch.Tensor) -> torch.Tensor:
            return x + super().forward(x)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            if recompute:
                return checkpoint(self.add_branch, x, use_reentrant=False)
            return self.add_branch(x)

    blocks = [
        Residual(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        for _ in range(BLOCKS)
    ]
    model = nn.Sequential(nn.Linear(FEATURES, WIDTH), *blocks, nn.Linear(WIDTH, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    x, y = torch.rand(BATCH, POSITIONS, FEATURES), torch.rand(BATCH, POSITIONS, 1)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return BATCH / statistics.median(seconds[1:])


def pytorch(steps: int, recompute: bool) -> Result:
    """It is fastest where malloc keeps what is freed, and smallest where malloc gives that back."""
    command = [sys.executable, __file__, "", f"--child={int(recompute)}"]
    speed, _ = launch([*command, f"--steps={steps}"], CORES)
    frugal = ["env", "-u", "MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_=65536"]
    _, megabytes = launch([*frugal, *command, "--steps=2"], CORES)
    return Result(float(speed), megabytes)


def lockstep(binary: str, folder: Path, steps: int, recompute: bool) -> Result:
    out = folder / f"run-{recompute}"
    command = [binary, "train", str(folder / "job.yaml"), "--out", str(out), "--quiet"]
    command += ["--device", "cpu", "--set", f"train.steps={steps}"]
    _, megabytes = launch([*command, "--set", f"layers.blocks.recompute={recompute}"], 1)
    lines = (out / "metrics.jsonl").read_text().splitlines()[1:]
    return Result(statistics.median(json.loads(s)["examples_per_second"] for s in lines), megabytes)


def write_job(binary: str, folder: Path) -> None:
    x = np.random.default_rng(0).random((4 * BATCH, POSITIONS, FEATURES), "f4")
    store(binary, folder / "data.h5", {"x": x, "y": x[..., :1]})
    (folder / "job.yaml").write_text(JOB)


def report(name: str, stored: Result, recomputed: Result) -> None:
    memory = recomputed.megabytes / stored.megabytes
    slowdown = stored.examples_per_second / recomputed.examples_per_second
    print(
        f"{name:9} {stored.megabytes:5.0f} -> {recomputed.megabytes:4.0f} MiB ({memory:.2f}x),"
        f" {stored.examples_per_second:5.1f} -> {recomputed.examples_per_second:5.1f} examples/s"
        f" ({slowdown:.2f}x the time)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep")
    parser.add_argument("--steps", type=int, default=8, help="of each timed run")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child is not None:
        print(train_pytorch(args.steps, bool(args.child)))
        return
    with tempfile.TemporaryDirectory() as name:
        write_job(args.lockstep, Path(name))
        ours = [lockstep(args.lockstep, Path(name), args.steps, on) for on in (False, True)]
    report("Lockstep", *ours)
    report("PyTorch", *(pytorch(args.steps, on) for on in (False, True)))


if __name__ == "__main__":
    main()
