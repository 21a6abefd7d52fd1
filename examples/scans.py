#!/usr/bin/env python3
"""Writes made-up scans for the segmentation recipe, two of each patient, as scans/NUMBER.h5.

A scan is a noisy volume with bright balls (class 1) and dark ones (class 2).
Usage: scans.py [PATIENTS]
"""

import sys
from pathlib import Path

import h5py
import numpy as np


def write_scan(number: int) -> None:
    rng = np.random.default_rng(number)
    shape = 2 * rng.integers(16, 33, 3)
    points = np.moveaxis(np.indices(tuple(shape)), 0, -1)
    label = np.zeros(shape, np.uint8)
    for ball in range(shape.prod() // 4000):
        distance = np.linalg.norm(points - rng.uniform(0, shape), axis=-1)
        label[distance < rng.uniform(3, 7)] = 1 + ball % 2
    image = np.array([100, 300, -100])[label] + rng.normal(0, 150, shape)
    with h5py.File(f"scans/{number}.h5", "w") as file:
        for name, volume in {"image": image.astype("i2"), "label": label}.items():
            file.create_dataset(name, data=volume, chunks=(16, 16, 16), compression="gzip")
        file["patient"] = f"P{number // 2:03}"


if __name__ == "__main__":
    Path("scans").mkdir(exist_ok=True)
    for scan in range(2 * (int(sys.argv[1]) if sys.argv[1:] else 15)):
        write_scan(scan)
