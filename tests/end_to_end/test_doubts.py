"""A job that is legal, but almost surely a mistake, runs with a warning."""

from pathlib import Path

import numpy as np
import pytest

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


@pytest.mark.parametrize(
    ("x", "y", "warns"),
    [
        ("window: 20", "window: 1, shift: 20", True),
        ("window: 5, stride: 2", "window: 1, shift: 5", True),
        ("window: 20", "window: 1, rows: '1:'", True),
        ("window: 20, stride: 1", "window: 1, shift: 20", False),
        ("window: 20, stride: 20", "window: 1, stride: 1", False),
        ("window: 20", "window: 1, rows: ':3'", False),  # sampled at another rate
    ],
)
def test_fields_that_drift_apart(x, y, warns):
    data = write_fields(*(f"{{source: 'train.h5:/x', {keys}}}" for keys in (x, y)))
    assert start(data).count("drift apart") == warns


def test_validation_is_doubted_too_and_only_once():
    write_job({"x": ROWS, "y": ROWS}, **REGRESSION)
    keys = ["train.x.window=2", "train.y.window=1", "train.y.stride=2"]
    keys += ["validation.x.window=2", "validation.y.window=1"]
    assert start(*(f"data.{key}" for key in keys), ranks=2).count("drift apart") == 1


@pytest.mark.parametrize("form", ["{field}_{label}.h5:/v", "all.h5:/{label}/{field}"])
@pytest.mark.parametrize(
    ("x", "y", "odd"),
    [
        ([1, 2], [2, 3], (1, 2)),
        ([18, 19], [19, 20], (18, 19)),
        ([1, 2], [1, 3], (2, 3)),
        ([1, 5], [2, 5], (1, 2)),
        ([1, 2], [1, 2], None),
        ([1, 2], ["a", "b"], None),
    ],
    ids=str,
)
def test_wildcards_that_pair_unlike_names(form, x, y, odd):
    pieces = [(field, label) for field, labels in (("x", x), ("y", y)) for label in labels]
    write_hdf5("all.h5", {f"{label}/{field}": ROWS for field, label in pieces} | {"note": 0})
    for field, label in pieces:
        write_hdf5(f"{field}_{label}.h5", {"v": ROWS})
    said = start(write_fields(*(repr(form.format(field=field, label="*")) for field in "xy")))
    assert said.count("sorted order") == bool(odd)
    for field, label in zip("xy", odd or (), strict=False):
        assert form.format(field=field, label=label) in said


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
    assert start("data.train.z=train.h5:/x").count("nothing reads field 'z'; name it") == 1
