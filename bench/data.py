"""The benchmarks' data: random numbers in the shapes of images, a text, tables, grids, meshes."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from jobs import ALL_JOBS

Array = np.ndarray[Any, Any]
FILES = "fashion", "volumes", "text", "surrogate", "points", "fields", "meshes"
IDX_TYPES = {"uint8": 8, "int32": 12, "float32": 13}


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
    if name == "points":
        x = rng.uniform(-1, 1, (262_144, 2)).astype("f4")
        return {"x": x, "y": np.zeros_like(x[:, :1])}
    if name == "fields":
        x, y = (rng.standard_normal((256, 64, 64, width), "f4") for width in (3, 1))
        return {"x": x, "y": y}
    if name == "meshes":
        x, y = (rng.standard_normal((128, 1024, width), "f4") for width in (8, 3))
        senders = rng.integers(0, 1024, (128, 6144), "i4")
        receivers = (senders + rng.integers(-40, 41, senders.shape, "i4")) % 1024
        return {"x": x, "senders": senders, "receivers": receivers, "y": y}
    x = rng.uniform(-1, 1, (262_144, 16)).astype("f4")
    return {"x": x, "y": np.sin(x @ rng.normal(0, 0.5, (16, 4))).astype("f4")}


def examples(job: str) -> list[Array]:
    """What a peer holds in memory: the job's inputs, and then its target."""
    source = ALL_JOBS[job][0]
    if isinstance(source, int):
        tokens = arrays("text")["train"].astype("i8")
        return [tokens[:-1].reshape(-1, source), tokens[1:].reshape(-1, source)]
    x, *rest = arrays(source).values()
    return [x / np.float32(255), rest[0].astype("i8")] if x.dtype == np.uint8 else [x, *rest]


def store(lockstep: str, file: Path, datasets: dict[str, Array]) -> None:
    """By way of idx files, so that a node needs no h5py."""
    for path, array in datasets.items():
        kind = IDX_TYPES[array.dtype.name]
        header = bytes([0, 0, kind, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        idx = file.with_name("array.idx")
        idx.write_bytes(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
        subprocess.run([lockstep, "import", "idx", idx, "--to", f"{file}:/{path}"], check=True)


def write(lockstep: str, folder: Path) -> None:
    for name in FILES:
        store(lockstep, folder / f"{name}.h5", arrays(name))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
