"""Flows on a periodic square: their vorticity at the start, and two seconds later."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
VISCOSITY = 0.02
SECONDS = 2


def simulate(seed: int, count: int, size: int) -> tuple[Array, Array]:
    """A pseudo-spectral solver of the Navier-Stokes equations, with Adams-Bashforth steps."""
    ky, kx = np.fft.fftfreq(size, 1 / size)[:, None], np.fft.rfftfreq(size, 1 / size)
    squares = kx**2 + ky**2
    unaliased = (squares > 0) & (squares < (size / 3) ** 2)
    to_stream = 1 / np.maximum(squares, 1)

    def advection(vorticity: Array) -> Array:
        factors = (ky * to_stream, -kx * to_stream, kx, ky)
        u, v, dx, dy = (np.fft.irfft2(1j * factor * vorticity) for factor in factors)
        change: Array = -np.fft.rfft2(u * dx + v * dy) * unaliased
        return change

    noise = np.fft.rfft2(np.random.default_rng(seed).normal(size=(count, size, size)))
    start = vorticity = noise * size / 5 * np.exp(-squares / 12) * unaliased
    steps = size
    dt = SECONDS / steps
    decay = np.exp(-VISCOSITY * squares * dt)
    before = advection(vorticity)
    for _ in range(steps):
        now = advection(vorticity)
        vorticity = decay * (vorticity + dt * (1.5 * now - 0.5 * before))
        before = decay * now
    return np.fft.irfft2(start), np.fft.irfft2(vorticity)


if __name__ == "__main__":
    splits = {"train": (1000, 32), "test": (100, 32), "fine": (20, 64)}
    for seed, (split, (count, size)) in enumerate(splits.items()):
        for name, fields in zip(("start", "end"), simulate(seed, count, size), strict=True):
            np.save(f"{split}-{name}.npy", fields[..., None].astype("f4"))
