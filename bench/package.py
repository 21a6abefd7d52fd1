#!/usr/bin/env python3
"""Times lockstep.train against the command, in alternating runs of the same job.

usage: PYTHONPATH=build/python bench/package.py build/lockstep [REPEATS]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data
import lockstep

HERE = Path(__file__).resolve().parent
STEPS = {"surrogate": 4000, "mlp": 150, "cnn": 50}  # about a second each
ROOT_IS_ALLOWED = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def with_command(binary: str, name: str, ranks: int) -> None:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    words = [
        "train",
        f"{name}.yaml",
        "--out=run",
        f"--set=train.steps={STEPS[name]}",
        "--threads=1",
    ]
    environment = os.environ | ROOT_IS_ALLOWED
    subprocess.run([*launcher, binary, *words], env=environment, capture_output=True, check=True)


def with_arrays(arrays: dict[str, data.Array], name: str, ranks: int) -> None:
    settings = {f"data.train.{field}": array for field, array in arrays.items()}
    lockstep.train(
        f"{name}.yaml",
        "run",
        ranks=ranks,
        threads=1,
        quiet=True,
        settings=settings | {"train.steps": STEPS[name]},
    )


def compare(binary: str, name: str, ranks: int, repeats: int) -> None:
    """Takes the fastest run of each, as other load only ever slows one down."""
    arrays = data.arrays("surrogate" if name == "surrogate" else "fashion")
    fields = ["state", "response"] if name == "surrogate" else ["image", "label"]
    arrays = dict(zip(fields, arrays.values(), strict=True))
    training: dict[str, list[float]] = {"command": [], "python": []}
    rest: dict[str, list[float]] = {"command": [], "python": []}
    for way in [*training] * repeats:
        started = time.perf_counter()
        if way == "command":
            with_command(binary, name, ranks)
        else:
            with_arrays(arrays, name, ranks)
        whole = time.perf_counter() - started
        training[way].append(lockstep.Run("run").history["seconds"][-1])
        rest[way].append(whole - training[way][-1])
        shutil.rmtree("run")
    speed = min(training["command"]) / min(training["python"])
    starts = " | ".join(f"{min(seconds):.2f} s" for seconds in rest.values())
    print(f"| `{name}` | {ranks} | {speed:.3f} | {starts} |", flush=True)


def main() -> None:
    binary = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        data.write(binary, Path(directory))
        print("| Job | Ranks | Python's relative speed | Start and end: command | Python |")
        for name in STEPS:
            shutil.copy(HERE / f"{name}.yaml", directory)
            for ranks in (1, 2):
                compare(binary, name, ranks, int(sys.argv[2]) if sys.argv[2:] else 9)


if __name__ == "__main__":
    main()
