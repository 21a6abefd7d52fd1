"""A job that is legal, but almost surely a mistake, runs with a warning."""

import shutil
from pathlib import Path

import numpy as np

from harness import examples, failure, sets, train, write_hdf5, write_job

ROWS = np.arange(60.0)[:, None]
REGRESSION = {
    "layers": ["flatten", {"type": "dense", "units": 1}],
    "losses": [{"type": "mse", "target": "y"}],
    "metrics": [],
}


def start(*settings, **options):
    """Returns what it says."""
    return train("run", "--stop-at-step", 0, *sets(*settings), **options).stderr


def write_fields(x, y):
    write_job({"x": ROWS, "y": ROWS}, **REGRESSION)
    return f"data={{train: {{x: {x}, y: {y}}}, validation: 0.2}}"


def test_a_wildcard_passes_over_no_folder_that_it_cannot_enter():
    """Root may enter any folder, but not a loop."""
    for folder in ("a", "empty"):
        Path(folder).mkdir()
    write_hdf5("a/s.h5", {"x": ROWS})
    data = write_fields("'*/s.h5:/x'", "'*/s*.h5:/x'")
    start(data)
    Path("b").symlink_to("b")
    assert "/b/s.h5: Too many levels" in failure("train", "job.yaml", *sets(data))


def test_a_wildcard_passes_over_no_group_that_it_cannot_list():
    write_hdf5("all.h5", {f"{group}/x": ROWS for group in "ab"})
    before, _, after = Path("all.h5").read_bytes().rpartition(b"SNOD")  # the last group's links
    Path("all.h5").write_bytes(before + b"????" + after)
    data = write_fields("'all.h5:/*/x'", "'all.h5:/*/x'")
    assert "cannot list the group /b" in failure("train", "job.yaml", *sets(data))


def test_a_field_that_nothing_reads():
    write_job(examples(8))
    assert "nothing reads" not in start()
    shutil.rmtree("run")  # a run cannot change its fields
    assert start("data.train.z=train.h5:/x").count("nothing reads field 'z'; name it") == 1
