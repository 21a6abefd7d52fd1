"""Random boxes of large examples."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import assert_same_bits, logged, result, sets, train
from sources import HOMES, assert_reads, refusal, save
from weather import STATE, land, save_years, stacked

SIZES = [(5, 4, 6), (4, 7, 3), (3, 3, 3)]
PATCH = {"example_axis": "none", "patch": [3, 3, 3]}
FIELDS = {name: PATCH | {"source": f"scan*.h5:/{name}"} for name in ("x", "twice")}


def volume(number):
    """A voxel's digits are its volume and its three coordinates."""
    z, y, x = np.indices(SIZES[number])
    return 1000.0 * number + 100 * z + 10 * y + x


@pytest.fixture(autouse=True)
def _files(_in_own_folder):
    for number in range(3):
        save(f"scan{number}.h5", volume(number), compression="gzip", chunks=(2, 2, 2))
        save(f"scan{number}.h5", 2 * volume(number)[..., None], "twice")


def write_corner_job(**train):
    """A step logs the corner of its patch, and whether both fields are the box at that corner."""
    box = "100 * arange(3)[:, None, None] + 10 * arange(3)[:, None] + arange(3)"
    job = {
        "data": {"train": FIELDS},
        "layers": [
            {
                "name": "corner",
                "formula": "x[0, 0, 0] + 0 * w",
                "parameters": {"w": {"shape": [1]}},
            },
            {"name": "off", "formula": f"abs(x - corner - ({box})) + abs(twice[..., 0] - 2 * x)"},
        ],
        "losses": [{"type": "mae", "name": n, "input": n, "target": 0} for n in ("corner", "off")],
        "train": {"batch_size": 1, "epochs": 150, "log_every": 1, "optimizer": "sgd"} | train,
    }
    Path("job.yaml").write_text(json.dumps(job))


@pytest.mark.parametrize("shuffle", [True, False])
def test_every_box_is_drawn_and_all_fields_share_it(shuffle):
    write_corner_job(shuffle=shuffle)
    train("run")
    corners = {c for n in range(3) for c in volume(n)[:-2, :-2, :-2].ravel()}
    assert set(logged("run", "loss/corner")) == corners
    assert set(logged("run", "loss/off")) == {0}


def test_boxes_depend_only_on_the_seed():
    write_corner_job(batch_size=3, micro_batch_size=1, bitwise=True, epochs=8)
    train("memory")
    train("files", "--stop-at-step=3", *sets(*HOMES["file"]), ranks=2)
    train("files", *sets(*HOMES["scratch"]), ranks=3)
    assert_same_bits(result("files"), result("memory"))
    train("other", *sets("train.seed=1"))
    assert logged("other", "loss") != logged("memory", "loss")


def test_small_chunks_need_no_decoded_copy():
    write_corner_job(epochs=1)
    assert "decoding" not in train("run", *sets(*HOMES["scratch"])).stderr
    assert not Path("tmp").exists()


@pytest.mark.parametrize("home", HOMES)
def test_validation_takes_the_central_box(home):
    boxes = [np.s_[1:4, 0:3, 1:4], np.s_[0:3, 2:5, :], np.s_[:]]
    want = np.stack([volume(n)[box] for n, box in enumerate(boxes)])
    forms = {"x": (FIELDS["x"], want), "twice": (FIELDS["twice"], 2 * want[..., None])}
    assert_reads(forms, *HOMES[home])


def test_windows_variables_and_a_static_field():
    state = stacked(save_years(2001))[:, 1:4, 1:3]
    land().to_netcdf("land.nc")
    mask = {"source": "land.nc:/lsm", "static": True, "patch": [3, 2]}
    forms = {
        "x": (STATE | {"window": 2, "patch": [3, 2]}, state.reshape(3, 2, 3, 2, 7)),
        "mask": (mask, np.stack([land().lsm.values[1:4, 1:3]] * 3)),
    }
    assert_reads(forms)


def test_the_patch_skips_the_axis_of_windows():
    source = {"source": "scan0.h5:/x", "example_axis": "none", "window": 1, "window_axis": 0}
    assert_reads({"x": (source | {"patch": [2, 2]}, volume(0)[:, None, 1:3, 2:4])})


def test_mistakes():
    assert "scan1.h5:/x measures [4, 7, 3], too little for a `patch` of [3, 3, 4]" in refusal(
        {"x": FIELDS["x"] | {"patch": [3, 3, 4]}}
    )
    assert "too few axes for its `patch`" in refusal({"x": FIELDS["x"] | {"patch": [1, 1, 1, 1]}})
    assert "need the same `patch`" in refusal(FIELDS | {"x": FIELDS["x"] | {"patch": [2, 2, 2]}})
    for number, size in enumerate([SIZES[0], (4, 7, 4), SIZES[2]]):
        save(f"label{number}.h5", np.zeros(size))
    message = refusal(FIELDS | {"y": PATCH | {"source": "label*.h5:/x"}})
    assert "scan1.h5:/x measures [4, 7, 3] and" in message
    assert "label1.h5:/x measures [4, 7, 4]" in message
