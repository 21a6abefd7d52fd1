"""How the peers time their steps."""

import statistics
from collections.abc import Callable


def examples_per_second(run: Callable[[int], float], batch: int, seconds: float) -> float:
    """The median of three intervals after a warm-up. `run` times a number of steps."""
    run(2)  # which may compile
    steps, took = 1, run(1)
    while took < seconds / 12:
        steps *= 2
        took = run(steps)
    steps = max(1, round(steps * seconds / 3 / took))
    return steps * batch / statistics.median(run(steps) for _ in range(3))
