#!/usr/bin/env python3
"""A training step through a built-in layer, beside one through the same layer as a formula.

The layer stands alone between a scale and the loss, or between two dense layers. Each figure is the
fastest step on one thread, from runs that take turns.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

Layer = dict[str, Any]
BATCH, STEPS, WIDTH = 8, 128, 256  # one example is [STEPS, WIDTH]
NORM_PARAMETERS = {
    "weight": {"shape": [WIDTH], "init": "ones"},
    "bias": {"shape": [WIDTH], "init": "zeros"},
}
FORMULAS: list[tuple[str, Layer]] = [
    ("gelu", {"formula": "0.5 * _ * (1 + erf(_ / sqrt(2)))"}),
    (
        "layer_norm",
        {
            "formula": "(_ - mean(_, -1, True)) / sqrt(var(_, -1, True) + 1e-5) * weight + bias",
            "parameters": NORM_PARAMETERS,
        },
    ),
    (
        "layer_norm",
        {
            "formula": "c = _ - mean(_, -1, True); "
            "c * rsqrt(mean(c ** 2, -1, True) + 1e-5) * weight + bias",
            "parameters": NORM_PARAMETERS,
        },
    ),
]
DENSE = {"type": "dense", "units": WIDTH}
SETTINGS: dict[str, tuple[list[Layer], list[Layer]]] = {
    "alone": ([{"type": "scale"}], []),
    "between dense layers": ([DENSE], [DENSE]),
}


def milliseconds(lockstep: str, directory: Path, layers: list[Layer]) -> float:
    job = {
        "data": {"train": {"x": "data.h5:/x"}},
        "layers": layers,
        "losses": [{"type": "mse", "target": 1}],
        "train": {"batch_size": BATCH, "steps": 50, "log_every": 1, "optimizer": "adam"},
    }
    (directory / "job.yaml").write_text(json.dumps(job))
    with tempfile.TemporaryDirectory() as out:
        command = [lockstep, "train", str(directory / "job.yaml"), "--out", out, "--threads", "1"]
        subprocess.run(command, check=True, capture_output=True)
        lines = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return 1000 * min(float(line["compute_seconds"]) for line in list(lines)[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", help="the command")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        with h5py.File(directory / "data.h5", "w") as file:
            file["x"] = (
                np.random.default_rng(0).normal(size=(16 * BATCH, STEPS, WIDTH)).astype("f4")
            )

        print("| Formula | Where | Built in, ms | Formula, ms | Ratio |\n|---|---|---|---|---|")
        for where, (before, after) in SETTINGS.items():
            for name, layer in FORMULAS:
                times = [
                    milliseconds(arguments.lockstep, directory, [*before, one, *after])
                    for one in [{"type": name}, layer] * arguments.repeats
                ]
                built_in, written = min(times[::2]), min(times[1::2])
                row = f"{built_in:.2f} | {written:.2f} | {written / built_in:.2f}"
                print(f"| `{layer['formula']}` | {where} | {row} |", flush=True)


if __name__ == "__main__":
    main()
