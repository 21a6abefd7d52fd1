#!/usr/bin/env python3
"""Shuffled training of mlp from a gzip file with h5py's automatic chunks, beyond the cache.

Run it with a Python that has torch and h5py. Lockstep's times are those of the whole command, with
start-up and decoding. PyTorch is timed for a few steps, with and without worker processes.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from compare import CORES, HERE, launch
from data import Array
from jobs import JOBS

EXAMPLES, SHAPE = 61_440, (28, 28, 1)
CACHE = EXAMPLES * 28 * 28 // 10


def write(folder: Path, examples: int) -> None:
    """Half of the pixels are 0, so that it compresses about as Fashion-MNIST does."""
    rng = np.random.default_rng(0)
    with h5py.File(folder / "fashion.h5", "w") as file:
        file.create_dataset(
            "train/labels", data=rng.integers(0, 10, examples, np.uint8), compression="gzip"
        )
        images = file.create_dataset("train/images", (examples, *SHAPE), "u1", compression="gzip")
        for chunk in images.iter_chunks():
            shape = [part.stop - part.start for part in chunk]
            images[chunk] = rng.integers(-255, 256, shape, np.int16).clip(0)
        print(f"{examples} examples in chunks of {images.chunks}")


def train(lockstep: str, folder: Path, epochs: int, cache: int) -> tuple[float, float]:
    """Gives seconds and MiB."""
    with tempfile.TemporaryDirectory() as out:
        command = [lockstep, "train", str(folder / "mlp.yaml"), "--out", out, "--quiet"]
        command += ["--set", f"train.epochs={epochs}", "--set", f"distributed.cache={cache}"]
        start = time.perf_counter()
        _, megabytes = launch([*command, "--device", "cpu"], 1)
        return time.perf_counter() - start, megabytes


class Examples:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.datasets: list[h5py.Dataset] = []  # each worker opens its own

    def __len__(self) -> int:
        return EXAMPLES

    def __getitem__(self, index: int) -> tuple[Array, int]:
        self.datasets = self.datasets or list(h5py.File(self.path)["train"].values())
        images, labels = self.datasets
        return images[index], int(labels[index])


def pytorch(folder: Path, workers: int, steps: int = 4) -> float:
    """Gives examples a second."""
    import torch  # only here: a child's peak memory counts that of its parent
    from peer import MODELS

    model, batch = MODELS["mlp"](), JOBS["mlp"][1]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    examples = Examples(folder / "fashion.h5")
    loader = torch.utils.data.DataLoader(examples, batch, shuffle=True, num_workers=workers)
    times = []
    for x, y in itertools.islice(loader, CORES + steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x / 255), y).backward()
        optimizer.step()
        times.append(time.perf_counter())
    return float(steps * batch / (times[-1] - times[CORES - 1]))


def speed(lockstep: str, folder: Path) -> None:
    write(folder, EXAMPLES)
    caches = [100 * CACHE, CACHE] * 2  # in turns, since a shared machine's speed drifts
    speeds = [3 * EXAMPLES / train(lockstep, folder, 3, cache)[0] for cache in caches]
    cached, streamed = max(speeds[::2]), max(speeds[1::2])
    theirs = max(pytorch(folder, workers) for workers in (0, CORES))
    print(f"in memory {cached:.0f}, streamed {streamed:.0f}, DataLoader {theirs:.0f} examples/s")
    print(f"streamed: {streamed / cached:.2f}x memory, {streamed / theirs:.0f}x the DataLoader")


def size(lockstep: str, folder: Path) -> None:
    results = []
    for examples in (EXAMPLES, 10 * EXAMPLES):
        write(folder, examples)
        results.append(train(lockstep, folder, 1, CACHE))
        print("an epoch takes {:.1f} s and {:.1f} MiB".format(*results[-1]))
    print(
        "tenfold data: {:.2f}x the time, {:.3f}x the memory".format(
            *np.divide(results[1], results[0])
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep")
    parser.add_argument("measure", choices=["speed", "size"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / "mlp.yaml", folder)
        (speed if args.measure == "speed" else size)(args.lockstep, Path(folder))


if __name__ == "__main__":
    main()
