"""What the tests of `report` share."""

import json
import re
from pathlib import Path

import h5py
import numpy as np

from harness import lockstep, train, write_job

HOSTILE = "<!--<script><img src=x onerror=\"document.body.remove()\"> & '@SCRIPT@' `é` \\ %s"


def report(*folders, **options):
    """Writes page.html, and returns what it knows of each run."""
    lockstep("report", *folders, "--output", "page.html", **options)
    page = Path("page.html").read_text()
    runs = json.loads(re.search(r'id="runs">(.*?)</script>', page, re.DOTALL)[1])
    for run in runs:
        for split in ("train", "validation"):
            run[split] = {series["name"]: series for series in run[split]}
    return runs


def drawn(page, chart, marks):
    """The points of some paths or circles, as a reader would take them from the linear axes."""
    shape = "e.getAttribute('d') ?? `${e.getAttribute('cx')} ${e.getAttribute('cy')}`"
    text = " ".join(page.each(f"{chart} {marks}", shape))
    points = np.array(re.findall(r"-?[\d.]+", text), float).reshape(-1, 2)
    for axis, name in enumerate("xy"):
        ticks = page.each(f"{chart} text.{name}", f"[e.getAttribute('{name}'), e.textContent]")
        scale = np.polyfit(*np.array(ticks, float).T, 1)
        points[:, axis] = np.polyval(scale, points[:, axis])
    return points


def write_log(folder, lines):
    Path(folder).mkdir(parents=True)
    text = "".join(json.dumps({"split": "train"} | line) + "\n" for line in lines)
    Path(folder, "metrics.jsonl").write_text(re.sub(r"NaN|-?Infinity", "null", text))


def write_job_of_four_logits(metrics):
    """A threshold of 0 gives the matrix [[1, 1], [0, 2]], and one of 1 gives [[2, 0], [1, 1]]."""
    write_job(
        {"x": np.array([[-1], [0.5], [0.7], [2]]), "y": np.array([0, 0, 1, 1])},
        layers=["scale"],
        losses=[{"type": "binary_cross_entropy", "target": "y"}],
        metrics=metrics,
    )


def train_with_hostile_names():
    """Its folder, layer, metric and first class all begin with HOSTILE."""
    write_job(
        layers=[{"type": "dense", "name": HOSTILE + "layer", "units": 3}],
        metrics=[{"type": "accuracy", "name": HOSTILE + "</script>"}],
    )
    with h5py.File("train.h5", "a") as file:
        file["y"].attrs["classes"] = [HOSTILE + "class", "b", "c"]
    train(HOSTILE)
