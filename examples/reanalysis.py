#!/usr/bin/env python3
"""Writes a made-up reanalysis for the forecast recipe: era/YEAR.nc, and the land mask land.nc.

Waves drift east, faster at greater heights. The surface temperature follows that at 850 hPa, and
swings more widely over land. Usage: reanalysis.py [YEARS]
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

LAT = xr.DataArray(np.linspace(75, -75, 16), dims="lat", attrs={"units": "degrees_north"})
LON = xr.DataArray(np.arange(32) * 11.25, dims="lon", attrs={"units": "degrees_east"})
LEVEL = xr.DataArray([500, 700, 850], dims="level", attrs={"units": "hPa"})
LAND = (np.sin(np.radians(2 * LON)) * np.cos(np.radians(2 * LAT)) > 0.2).astype("f4")


def waves(rng: np.random.Generator, days: xr.DataArray) -> xr.DataArray:
    east = np.radians(LON - 2500 / LEVEL * days)
    total = 0 * east * LAT
    for number in (1, 1, 2, 2, 3):
        phases = xr.DataArray(rng.uniform(0, 2 * np.pi, (16, 3)), dims=("lat", "level"))
        total = total + np.sin(number * east + phases) / 2
    return total.transpose("time", "level", "lat", "lon")


def write_year(year: int) -> None:
    rng = np.random.default_rng(year)
    time = np.arange(f"{year}", f"{year + 1}", dtype="M8[D]").astype("M8[ns]")
    days = xr.DataArray(np.arange(len(time)), dims="time")
    t = 220 + LEVEL / 14 + 4 * waves(rng, days)
    variables = {
        "z": (1.1e5 - 110 * LEVEL + 500 * waves(rng, days), "m2 s-2"),
        "t": (t, "K"),
        "t2m": (288 + (t.isel(level=2) - 281) * (0.5 + LAND), "K"),
    }
    data = xr.Dataset(coords={"time": time, "level": LEVEL, "lat": LAT, "lon": LON})
    for name, (values, units) in variables.items():
        data[name] = values.transpose("time", ...).astype("f4").assign_attrs(units=units)
    data.to_netcdf(f"era/{year}.nc", encoding={name: {"zlib": True} for name in variables})


if __name__ == "__main__":
    Path("era").mkdir(exist_ok=True)
    xr.Dataset({"lsm": LAND}, {"lat": LAT, "lon": LON}).to_netcdf("land.nc")
    for offset in range(int(sys.argv[1]) if sys.argv[1:] else 4):
        write_year(2020 - offset)
