"""Shows the events of a call, in a notebook or on standard error."""

import html
import sys
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any


def _notebook_display() -> Any:
    """None outside a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return ipython.display.DisplayHandle()
    return None


def _warn(text: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)


class Progress:
    """A sink for a channel. If it is `quiet`, only warnings come through."""

    def __init__(self, quiet: bool, locate: Callable[[str], str] = str) -> None:
        self._quiet, self._locate = quiet, locate
        self._display: Any = None if quiet else _notebook_display()
        self._is_terminal = not quiet and sys.stderr.isatty()
        self._bar = self._validation = ""
        self._is_shown = self._is_line_open = False
        self._started = self._printed_at = time.monotonic()

    def __call__(self, kind: str, content: Any) -> None:
        if kind == "warning":
            self.end_line()
            _warn(self._locate(content))
        elif self._quiet:
            return
        elif kind == "message":
            self._print(f"lockstep: {content}")
        elif kind == "step":
            self._show_step(content)
        else:
            self._show_validation(*content)

    def end_line(self) -> None:
        if self._is_line_open:
            print(file=sys.stderr)
        self._is_line_open = False

    def _print(self, text: str, keeps_open: bool = False) -> None:
        stream = sys.stdout if self._display else sys.stderr  # a notebook paints the latter red
        start = "\r\033[K" if self._is_line_open else ""
        print(start + text, end="" if keeps_open else "\n", file=stream, flush=True)
        self._is_line_open = keeps_open

    def _draw(self) -> None:
        show = self._display.update if self._is_shown else self._display.display
        show({"text/html": f"{self._bar}<br>{html.escape(self._validation)}"}, raw=True)
        self._is_shown = True

    def _show_step(self, report: dict[str, Any]) -> None:
        line = (
            "step {step}/{steps}  epoch {epoch}  loss {loss:.4g}  {examples_per_second:.0f} "
            "examples/s  {} left"
        ).format(timedelta(seconds=round(report["seconds_left"])), **report)
        now, is_last = time.monotonic(), report["seconds_left"] == 0
        if self._display:
            self._bar = (
                '<progress value="{step}" max="{steps}"></progress> '.format(**report) + line
            )
            self._draw()
        elif self._is_terminal:
            self._print(line, keeps_open=not is_last)
        elif is_last or now - self._printed_at >= min(60, max(2, (now - self._started) / 4)):
            self._print(line)  # in a log, lines come soon at first, and then once a minute
            self._printed_at = now

    def _show_validation(self, step: int, scores: dict[str, Any]) -> None:
        numbers = [f"{name} {x:.4g}" for name, x in scores.items() if isinstance(x, float)]
        self._validation = "  ".join([f"step {step}  validation", *numbers])
        if self._display:
            self._draw()
        else:
            self._print(self._validation)
