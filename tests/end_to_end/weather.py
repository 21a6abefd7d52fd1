"""Small netCDF files as xarray writes them: levels, a surface variable and a land mask."""

import numpy as np
import xarray as xr

LEVELS = [500, 700, 850]
LAT = np.linspace(50, 30, 5)
LON = np.arange(5) * 7.5
STATE = {"source": "era_*.nc:/", "variables": ["sst", "z", "t"], "channels": "level"}


def year(number, days=6):
    rng = np.random.default_rng(number)
    upper = ("time", "level", "lat", "lon")
    return xr.Dataset(
        {
            "z": (upper, rng.normal(size=(days, 3, 5, 5)).astype("f4"), {"units": "m2 s-2"}),
            "t": (
                upper,
                rng.normal(size=(days, 3, 5, 5)),
                {"units": "K", "long_name": "Température"},
            ),
            "sst": (("time", "lat", "lon"), rng.normal(size=(days, 5, 5)).astype("f4")),
        },
        {
            "time": np.datetime64(f"{number}-01-01", "ns")
            + np.arange(days) * np.timedelta64(1, "D"),
            "level": ("level", LEVELS, {"units": "hPa"}),
            "lat": ("lat", LAT, {"units": "degrees_north"}),
            "lon": ("lon", LON, {"units": "degrees_east"}),
        },
    )


def save_years(*numbers, days=6):
    years = [year(number, days) for number in numbers]
    for number, data in zip(numbers, years, strict=True):
        data.to_netcdf(f"era_{number}.nc")
    return xr.concat(years, "time")


def land():
    values = np.random.default_rng(0).integers(0, 2, (5, 5)).astype("f4")
    return xr.Dataset({"lsm": (("lat", "lon"), values)}, {"lat": LAT, "lon": LON})


def stacked(data, variables=("sst", "z", "t")):
    """What Lockstep is to make of the variables: [time, lat, lon, channels]."""
    channels = [data[name].transpose("time", "lat", "lon", ...).values for name in variables]
    return np.concatenate([c.reshape(*c.shape[:3], -1) for c in channels], -1)
