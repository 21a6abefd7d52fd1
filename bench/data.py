"""The benchmarks' data: random numbers in the shapes of Fashion-MNIST, volumes, a text, a table."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def arrays(name: str) -> dict[str, Array]:
    """The datasets of NAME.h5, by path."""
    rng = np.random.default_rng(0)
    if name == "fashion":
        return {
            "train/images": rng.integers(0, 256, (61_440, 28, 28, 1), np.uint8),
            "train/labels": rng.integers(0, 10, 61_440, np.uint8),
        }
    if name == "volumes":
        return {
            "train/images": rng.integers(0, 256, (2048, 20, 20, 20, 1), np.uint8),
            "train/labels": rng.integers(0, 10, 2048, np.uint8),
        }
    if name == "text":
        return {"train": rng.integers(0, 128, 2**22 + 1, np.uint8)}
    x = rng.uniform(-1, 1, (262_144, 16)).astype("f4")
    return {"x": x, "y": np.sin(x @ rng.normal(0, 0.5, (16, 4))).astype("f4")}


def store(lockstep: str, file: Path, datasets: dict[str, Array]) -> None:
    """By way of idx files, so that a node needs no h5py."""
    for path, array in datasets.items():
        kind = 8 if array.dtype == np.uint8 else 13
        header = bytes([0, 0, kind, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        idx = file.with_name("array.idx")
        idx.write_bytes(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
        subprocess.run([lockstep, "import", "idx", idx, "--to", f"{file}:/{path}"], check=True)


def write(lockstep: str, folder: Path) -> None:
    for name in ("fashion", "volumes", "text", "surrogate"):
        store(lockstep, folder / f"{name}.h5", arrays(name))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
