"""Predictions as netCDF, as xarray and ncdump read them."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from harness import failure, lockstep, read_hdf5, sets, train, write_job
from weather import LAT, STATE, save_years, stacked, year

PREDICT = ("predict", "run/latest.h5", "--output=out.nc")
NOW = STATE | {"window": 1, "stride": 1}
DAY = np.timedelta64(1, "D")
COUNTER = {"count": {"layers": [{"formula": "_ + 1 + 0 * w", "parameters": {"w": {"shape": [1]}}}]}}


def train_counter(fields, steps=None, test=None, **sections):
    """Its output is its input plus the number of the step."""
    rollout = {"name": "roll", "type": "rollout", "block": "count", "steps": steps}
    job = {
        "data": {"train": fields, "validation": test or fields},
        "blocks": COUNTER,
        "layers": [rollout if steps else "count"],
        "losses": [{"type": "mse", "target": "y"}],
        "train": {"batch_size": 4, "steps": 1, "dtype": "f64", "optimizer": "sgd", "lint": False},
    }
    Path("job.yaml").write_text(json.dumps(job | sections))
    train("run", "--stop-at-step=0")


def predicted(*words, **options):
    lockstep(*PREDICT, *words, **options)
    return xr.load_dataset("out.nc")


def assert_is(got, want):
    """With dimensions, coordinates and units."""
    got, want = got.drop_vars("index"), want.astype("f8")
    xr.testing.assert_allclose(got, want)
    for name in [*want.data_vars, *want.coords]:
        assert got[name].attrs.get("units") == want[name].attrs.get("units"), name
        assert got[name].dims == want[name].dims


@pytest.fixture(autouse=True)
def _keep_units():
    with xr.set_options(keep_attrs=True):
        yield


@pytest.mark.parametrize("tile", [[], ["--tile=3x4"]])
def test_the_output_has_the_form_of_the_target(tile):
    data = save_years(2001, 2002)
    year(2002).isel(lat=slice(None, None, -1)).transpose("time", "lon", ...).to_netcdf(
        "era_2002.nc"
    )
    train_counter({"x": STATE, "y": STATE | {"subtract": 10}})
    got = predicted(*tile, ranks=3)
    assert_is(got, data.astype("f8") + 11)
    assert got.t.long_name == "Température"
    assert list(got["index"]) == list(range(12))
    if not shutil.which("ncdump"):
        pytest.skip("ncdump is missing")
    dump = subprocess.run(
        ["ncdump", "-t", "out.nc"], capture_output=True, text=True, check=True
    ).stdout
    for words in (
        "double z(time, level, lat, lon)",
        't:units = "K"',
        "500, 700, 850",
        '"2002-01-06"',
    ):
        assert words in dump


def test_one_step_ahead_has_the_targets_times():
    data = save_years(2001).astype("f8")
    train_counter({"x": NOW, "y": NOW | {"shift": 2}})
    assert_is(predicted(), (data + 1).shift(time=2).isel(time=slice(2, None)))
    alone = predicted("--data=era_2001.nc:/")
    assert_is(alone, (data + 1).assign_coords(time=data.time + 2 * DAY))


@pytest.mark.parametrize("origin", ["validation", "one time", "without training files"])
def test_a_rollout_beyond_the_data(origin):
    data = save_years(2001, 2002).astype("f8")
    train_counter({"x": NOW, "y": NOW | {"window": 2, "shift": 1}}, steps=2)
    words, start = [], data.isel(time=[0, 1, 2, 3, 6, 7, 8, 9])
    if origin != "validation":
        start = year(2009, days=1 if origin == "one time" else 2).astype("f8")
        start.to_netcdf("start.nc", encoding={"time": {"units": "hours since 1900-01-01"}})
        words = ["--data=start.nc:/"]
    if origin == "without training files":
        Path("era_2001.nc").unlink()
        Path("era_2002.nc").unlink()
    got = predicted(*words, *sets("layers.roll.steps=9"))
    assert got.z.dims == ("time", "step", "level", "lat", "lon")
    np.testing.assert_array_equal(got.step, np.arange(1, 10) * DAY)
    np.testing.assert_array_equal(got.valid_time, got.time + got.step)
    assert_is(got.isel(step=8).drop_vars(["step", "valid_time"]), start + 9)


def test_uneven_times_are_not_extrapolated():
    days = np.datetime64("2001-01-01", "ns") + np.array([0, 1, 3, 4, 8, 9]) * DAY
    year(2001).assign_coords(time=days).to_netcdf("era_2001.nc")
    train_counter({"x": NOW, "y": NOW | {"window": 2, "shift": 1, "ignore": "gaps"}}, steps=2)
    np.testing.assert_array_equal(predicted().valid_time[2], days[3:5])
    got = predicted(*sets("layers.roll.steps=3"))
    np.testing.assert_array_equal(got.time, days[:4])
    assert not {"step", "valid_time"} & set(got.coords)


@pytest.mark.parametrize("calendar", ["noleap", "standard"])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_months_go_on(calendar, place):
    bounds = xr.cftime_range("2003-08", periods=11, freq="MS", calendar=calendar).values
    months = bounds[:-1] + place * (bounds[1:] - bounds[:-1])
    data = year(2001).assign_coords(time=months[:6])
    data.to_netcdf("era_2001.nc", encoding={"time": {"units": "hours since 1850-01-01"}})
    train_counter({"x": NOW, "y": NOW | {"window": 2, "shift": 1}}, steps=2)
    lockstep(*PREDICT, *sets("layers.roll.steps=6"))
    assert list(xr.load_dataset("out.nc", use_cftime=True).valid_time.values[3]) == list(months[4:])


def test_steps_are_those_of_training_and_valid_time_is_the_forecasts():
    year(2001).rename(time="valid_time").to_netcdf("era_2001.nc")
    train_counter({"x": NOW, "y": NOW | {"window": 2, "shift": 1}}, steps=2)
    start = year(2009).isel(time=[0, 2, 5])
    start.rename(time="valid_time").to_netcdf("start.nc")
    got = predicted("--data=start.nc:/")
    np.testing.assert_array_equal(got.time, start.time)
    np.testing.assert_array_equal(got.valid_time, start.time.values[:, None] + [DAY, 2 * DAY])


def test_coordinates_of_each_example():
    for member in (1, 2):
        flights = ("time", [f"F{member}{i}" for i in range(6)])
        data = year(2001).assign_coords(member=member, height=2.0, flight=flights)
        data.to_netcdf(f"era_{member}.nc")
    train_counter({"x": STATE, "y": STATE})
    got = predicted()
    assert list(got.member) == [1] * 6 + [2] * 6
    assert list(got.flight[5:7]) == ["F15", "F20"]
    assert got.height.values == 2.0


def test_members_of_an_ensemble_share_times():
    for member in (1, 2):
        year(2001).to_netcdf(f"era_{member}.nc")
    train_counter({"x": STATE, "y": STATE})
    got = predicted()
    assert got.sst.dims == ("example", "lat", "lon")
    np.testing.assert_array_equal(got.time, np.tile(year(2001).time, 2))


def test_other_regions_and_curvilinear_grids():
    def on_grid(data, offset):
        height = (("lon", "lat"), offset + np.arange(25.0).reshape(5, 5), {"units": "m"})
        return data.assign_coords(lat=data.lat - offset, height=height)[["sst"]]

    on_grid(year(2001), 0).to_netcdf("x.nc")
    shutil.copy("x.nc", "y.nc")
    train_counter({"x": "x.nc:/sst", "y": "y.nc:/sst"})
    south = on_grid(year(2005), 60).astype("f8")
    south.isel(lat=slice(None, None, -1)).to_netcdf("south.nc")
    assert_is(predicted("--data=south.nc:/sst"), south + 1)


def test_a_central_patch_has_its_own_coordinates():
    data = save_years(2001)
    patch = STATE | {"patch": [3, 2]}
    train_counter({"x": patch, "y": patch})
    got = predicted()
    np.testing.assert_array_equal(got.lat, LAT[1:4])
    np.testing.assert_allclose(got.sst, stacked(data)[:, 1:4, 1:3, 0] + 1)


def test_standardized_outputs_get_no_units():
    save_years(2001)
    layers = [
        {"type": "standardize", "name": "scaled", "input": "y"},
        {"type": "count", "input": "x"},
    ]
    train_counter(
        {"x": STATE, "y": STATE}, layers=layers, losses=[{"type": "mse", "target": "scaled"}]
    )
    assert "not known to be in the units of 'y'" in lockstep(*PREDICT).stderr
    assert "units" not in xr.load_dataset("out.nc").t.attrs


def test_plain_hdf5_classes_layers_and_losses():
    write_job()
    train("run", *sets("data.train.y.classes=[a, b, c]"))
    lockstep("predict", "run/latest.h5", "--output=out.h5", "--layer=hidden")
    got, want = predicted("--layer=hidden"), read_hdf5("out.h5")
    np.testing.assert_array_equal(got.output.sel({"class": "b"}), want["output"][:, 1])
    np.testing.assert_array_equal(got.hidden, want["hidden"])
    lockstep("eval", "run/latest.h5", "--per-example=out.nc")
    assert xr.load_dataset("out.nc").loss.sizes == {"example": 11}


def test_it_replaces_only_results():
    save_years(2001)
    year(2005).to_netcdf("out.nc")
    train_counter({"x": STATE, "y": STATE})
    assert "out.nc exists" in failure(*PREDICT)
    assert "would replace" in failure(*PREDICT, "--output=era_2001.nc")
    Path("era_2001.nc").rename("moved.nc")
    message = failure(*PREDICT, "--output=new.nc", "--data=moved.nc:/")
    assert "netCDF takes its variables from the target 'y'" in message
    assert not Path("new.nc").exists()
