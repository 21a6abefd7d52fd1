"""Fields of several variables and levels, and static fields."""

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    assert_same_bits,
    failure,
    lockstep,
    parameters,
    read_hdf5,
    sets,
    train,
    write_hdf5,
    write_job,
)
from sources import HOMES, assert_reads, refusal, save, see
from weather import LON, STATE, land, save_years, stacked, year

MASK = {"source": "land.nc:/lsm", "static": True}


@pytest.mark.parametrize("home", HOMES)
def test_shards_may_be_stored_in_any_order_and_packing(home):
    data = save_years(2001, 2002, 2003)
    turned = year(2002).transpose("lon", "level", "time", "lat")
    turned.isel(lat=slice(None, None, -1), level=[2, 0, 1]).to_netcdf("era_2002.nc")
    chunked = {"zlib": True, "chunksizes": (2, 1, 3, 5)}
    year(2003).to_netcdf("era_2003.nc", encoding={"z": chunked, "t": chunked})
    land().transpose().isel(lat=slice(None, None, -1)).to_netcdf("land.nc")
    windows = np.stack([stacked(data)[i : i + 2] for i in range(18) if i % 6 < 5])
    forms = {
        "state": (STATE | {"window": 2, "stride": 1}, windows),
        "mask": (MASK, np.broadcast_to(land().lsm.values, (15, 5, 5))),
    }
    assert_reads(forms, *HOMES[home], ranks=3 if home == "memory" else None)


def test_levels_are_chosen_by_their_coordinates():
    data = save_years(2001, 2002)
    one = {"source": "era_*.nc:/t", "channels": "level"}
    forms = {
        "some": (STATE | {"levels": [850.0, 500]}, stacked(data.sel(level=[850, 500]))),
        "one": (one, stacked(data, ["t"])),
    }
    assert_reads(forms)
    job = yaml.safe_load(read_hdf5("run/latest.h5")["job"])
    names = job["data"]["train"]["some"]["column_names"]
    assert names == ["sst", "z_850", "z_500", "t_850", "t_500"]


def test_plain_hdf5_groups_with_an_axis_of_channels():
    rng = np.random.default_rng(0)
    u, p = rng.normal(size=(3, 2, 4, 5)), rng.integers(0, 9, (3, 4, 5))
    for case in range(3):
        save("cases.h5", u[case], f"case{case}/u")
        save("cases.h5", p[case].astype("u1"), f"case{case}/p")
    source = {"source": "cases.h5:/case*", "example_axis": "none", "variables": ["p", "u"]}
    want = np.concatenate([p[..., None], u.transpose(0, 2, 3, 1)], -1)
    assert_reads({"x": (source | {"channels": 0}, want)})


def test_a_mask_follows_coordinates_of_another_name():
    save_years(2001)
    land().isel(lat=slice(None, None, -1)).rename(lat="latitude").to_netcdf("land.nc")
    np.testing.assert_array_equal(see({"x": STATE, "mask": MASK})["mask"][0], land().lsm)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda data: data.assign_coords(lon=LON + 1),
            "other coordinates along its dimension 'lon'",
        ),
        (lambda data: data.assign_coords(level=[200, 300, 400]), "lacks 500"),
        (lambda data: data.assign(t=data.t.assign_attrs(units="degC")), "units of 'degC', but"),
        (lambda data: data.isel(time=[0, 2, 4]), "has 172800 s between its rows 0 and 1"),
        (lambda data: data.isel(lon=slice(4)), "has examples of shape [2, 5, 4, 7]"),
    ],
)
def test_shards_that_disagree_are_both_named(change, words):
    save_years(2001)
    change(year(2002)).to_netcdf("era_2002.nc")
    message = refusal({"x": STATE | {"window": 2}})
    assert words in message
    assert "era_2001.nc" in message
    assert "era_2002.nc" in message


def curvilinear(data, north=0, meridian=10):
    latitude = (("lat", "lon"), north + np.arange(25.0).reshape(5, 5))
    data = data.assign(crs=((), 0, {"meridian": meridian, "radius": 6371e3}))
    data["sst"] = data.sst.assign_attrs(grid_mapping="crs")
    return data.assign_coords(latitude=latitude)


@pytest.mark.parametrize(
    ("change", "name"), [({"north": 1}, "latitude"), ({"meridian": 11}, "crs")]
)
def test_curvilinear_grids_are_compared(change, name):
    curvilinear(year(2001)).to_netcdf("era_2001.nc")
    curvilinear(year(2002)).isel(lat=slice(None, None, -1)).to_netcdf("era_2002.nc")
    assert len(see({"x": STATE})["x"]) == 12
    curvilinear(year(2003), **change).to_netcdf("era_2003.nc")
    assert f"era_2001.nc:/sst: their '{name}' differs" in refusal({"x": STATE})
    mask = {"source": "era_2003.nc:/sst", "static": True}
    assert f"'{name}' differs between" in refusal(
        {"x": STATE | {"source": "era_2001.nc:/"}, "m": mask}
    )


def test_windows_span_no_gap_in_time():
    year(2001).isel(time=[0, 1, 2, 4, 5]).to_netcdf("era_2001.nc")
    windows = STATE | {"window": 2, "stride": 1}
    assert "between its rows 2 and 3" in refusal({"x": windows})
    assert len(see({"x": windows | {"ignore": "gaps"}})["x"]) == 4
    assert len(see({"x": windows | {"rows": ":3"}})["x"]) == 2
    year(2002).isel(time=[0, 2, 4]).to_netcdf("new.nc")
    message = failure("predict", "run/latest.h5", "--output=new.h5", "--data=new.nc:/")
    assert "the time step of the training data is 86400 s" in message


def test_other_data_keeps_units_and_levels():
    data = save_years(2001)
    see({"x": STATE | {"levels": [500, 850]}})
    predict = ["predict", "run/latest.h5", "--output=new.h5"]
    data.assign(z=data.z.assign_attrs(units="m**2 s**-2")).to_netcdf("new.nc")
    lockstep(*predict, "--data=new.nc:/")
    others = STATE | {"source": "new.nc:/", "levels": [700, 850]}
    assert "gives 'z_700' where the field has 'z_500'" in failure(*predict, f"--data=x={others}")
    data.assign(z=data.z.assign_attrs(units="gpm")).to_netcdf("new.nc")
    assert "the training data is in 'm2 s-2'" in failure(*predict, "--data=new.nc:/")
    lockstep(*predict, "--data=new.nc:/", "--set=data.train.x.ignore=units")


def test_a_mask_on_another_grid_is_refused():
    save_years(2001)
    land().assign_coords(lon=LON - 180).to_netcdf("land.nc")
    message = refusal({"x": STATE, "mask": MASK})
    assert "era_2001.nc:/sst has 0 where" in message
    assert "land.nc:/lsm has -180" in message
    assert see({"x": STATE, "mask": MASK | {"ignore": "dimensions"}})["mask"].shape == (6, 5, 5)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (STATE | {"channels": None}, "era_2001.nc:/z has shape [6, 3, 5, 5], but"),
        (STATE | {"channels": "plev"}, "has no dimension 'plev'"),
        (STATE | {"channels": 3}, "names axis 3, but an example has 3 axes"),
        (STATE | {"channels": "time"}, "has its examples along 'time'"),
        (STATE | {"levels": [925]}, "lacks 925 along its dimension 'level'"),
        (STATE | {"variables": ["z", "q"]}, "/q"),
        (STATE | {"variables": ["z", "z"]}, "has 'z' twice"),
        (STATE | {"columns": [0]}, "'columns' cannot be combined with 'variables'"),
        ({"source": "era_*.nc:/lat", "static": True}, "a static field is one dataset"),
        (MASK | {"window": 1}, "'static' cannot be combined with 'window'"),
    ],
)
def test_mistakes(source, words):
    save_years(2001, 2002)
    assert words in refusal({"x": source})


def test_other_data_keeps_the_channels_and_the_static_field():
    save_years(2001)
    land().to_netcdf("land.nc")
    see({"mask": MASK, "x": STATE})
    predict = ["predict", "run/latest.h5", "--output=new.h5", "--layer=seen x", "--layer=seen mask"]
    year(2009).isel(level=[2, 1, 0]).to_netcdf("new.nc")
    lockstep(*predict, "--data=x=new.nc:/")
    np.testing.assert_array_equal(read_hdf5("new.h5")["seen x"], stacked(year(2009)))
    np.testing.assert_array_equal(read_hdf5("new.h5")["seen mask"][5], land().lsm)

    swapped = (
        "--data=x={source: 'new.nc:/', variables: [sst, t, z], channels: level, ignore: units}"
    )
    assert "gives 'z_500' as channel 4, but the field has it as channel 1" in failure(
        *predict, swapped
    )
    year(2009).assign_coords(level=[1, 2, 3]).to_netcdf("new.nc")
    assert "lacks 500" in failure(*predict, "--data=x=new.nc:/")
    year(2009).assign_coords(lon=LON + 90).to_netcdf("new.nc")
    assert "lie on different grids" in failure(*predict, "--data=x=new.nc:/")


def test_a_static_field_trains_as_its_copies_do():
    rng = np.random.default_rng(0)
    grid, edges = rng.normal(size=(6, 2)), rng.integers(0, 6, 9)
    data = {"x": rng.normal(size=(21, 6, 1)), "y": rng.normal(size=(21, 9, 1))}
    write_job(
        data | {"grid": np.stack([grid] * 21), "edges": np.stack([edges] * 21)},
        layers=[
            {"type": "standardize", "name": "scaled", "input": "grid"},
            {"type": "conv1d", "name": "h", "channels": 3, "kernel": 1, "activation": "tanh"},
            {"formula": "take(h * x + grad(h, grid)[:, :1], edges)"},
            {"type": "dense", "units": 1},
        ],
        losses=[{"type": "mse", "target": "y"}],
        metrics=[],
        train={"bitwise": True, "micro_batch_size": 2},
    )
    train("copies")
    write_hdf5("mesh.h5", {"grid": grid, "edges": edges})
    static = sets(
        *(
            f"data.train.{name}={{source: 'mesh.h5:/{name}', static: true}}"
            for name in ("grid", "edges")
        ),
        "data.validation.grid=null",
        "data.validation.edges=null",
    )
    train("static", *static, "--stop-at-step=4", ranks=3)
    train("static", *static)
    assert_same_bits(parameters("static"), parameters("copies"))

    with h5py.File("mesh.h5", "a") as file:
        file["edges"][3] = 6
    assert "mesh.h5:/edges holds the index 6" in failure("train", "job.yaml", "--out=bad", *static)
    assert "differs from the data" in failure("train", "job.yaml", "--out=static", *static)
