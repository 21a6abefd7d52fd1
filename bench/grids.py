#!/usr/bin/env python3
"""Memory and waiting time of the manual's recipes for gridded data, beyond the cache.

Run it with a Python that has xarray, netCDF4 and h5py. The jobs are those of docs/grid-recipes.md.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CACHE = 1_000_000


class Recipe(NamedTuple):
    script: str
    size: int  # in years or patients
    settings: list[str]
    predict: list[str]


RECIPES = {
    "forecast": Recipe(
        "reanalysis.py",
        4,
        ["data.train.now.source=era/*.nc:/", "data.train.next.source=era/*.nc:/", "train.epochs=2"],
        ["--set", "layers.forecast.steps=40", "--output", "out.nc"],
    ),
    "segment": Recipe(
        "scans.py",
        15,
        ["train.steps=300"],
        ["--tile", "32", "--overlap", "12", "--output", "out.h5"],
    ),
}


def peak_memory(*command: str) -> float:
    """Runs the command, and gives MiB."""
    with subprocess.Popen(
        [*command, "--quiet", "--device", "cpu"], stdout=subprocess.DEVNULL
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_maxrss / 1024


def waiting_share(log: Path) -> float:
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    phases = ("data", "compute", "communication", "update")
    seconds = [sum(line.get(f"{phase}_seconds", 0.0) for line in lines) for phase in phases]
    return float(seconds[0] / sum(seconds))


def measure(lockstep: str, name: str, scale: int) -> str:
    recipe = RECIPES[name]
    page = (ROOT / "docs/grid-recipes.md").read_text()
    Path("job.yaml").write_text(re.findall(rf"(?s)# {name}\.yaml\n(.*?)```", page)[0])
    script = ROOT / "examples" / recipe.script
    subprocess.run([sys.executable, script, str(scale * recipe.size)], check=True)
    megabytes = sum(file.stat().st_size for file in Path().glob("*/*")) / 1e6
    settings = [f"--set={setting}" for setting in [*recipe.settings, f"distributed.cache={CACHE}"]]
    training = peak_memory(lockstep, "train", "job.yaml", *settings)
    predicting = peak_memory(lockstep, "predict", "runs/job/best.h5", *recipe.predict)
    share = waiting_share(Path("runs/job/metrics.jsonl"))
    return (
        f"| {name} | {scale} | {megabytes:.0f} | {training:.1f} | {predicting:.1f} | {share:.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path)
    lockstep = str(parser.parse_args().lockstep.resolve())
    print("| Recipe | Size | MB on disk | `train`, MiB | `predict`, MiB | Waiting |")
    for name in RECIPES:
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as directory:
                os.chdir(directory)
                print(measure(lockstep, name, scale), flush=True)


if __name__ == "__main__":
    main()
