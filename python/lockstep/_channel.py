"""Connects a long call with its caller: events come out of it, and a request to stop goes in."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np

from lockstep._errors import Error, Stopped
from lockstep._library import ffi, from_c, to_c

T = TypeVar("T")
Sink = Callable[[str, Any], None]  # takes the kind of an event, and its content in JSON's types
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
_EXIT_STOPPED = 75
INTERVAL = 0.25  # seconds between wake-ups, each of which takes a core from a rank


def scores_of(scores: Any) -> dict[str, Any]:
    """With the keys of the log, and arrays as lists."""
    found = {}
    for score in scores.values[0 : scores.count]:
        name = from_c(score.name)
        found[name] = score.value
        if score.array:
            dims = list(score.dims[0 : score.rank])
            values = ffi.unpack(score.array, int(np.prod(dims)))
            found[name + from_c(score.suffix)] = np.reshape(values, dims).tolist()
    return found


@contextmanager
def _deferring_signals(stop: Callable[[], None]) -> Iterator[None]:
    """In the block a signal only calls `stop`. Afterwards, it has its usual effect."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        caught.append(number)
        stop()

    is_main = threading.current_thread() is threading.main_thread()
    before = {
        int(number): signal.signal(number, note)
        for number in STOP_SIGNALS
        if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    stopped: tuple[Any, ...] = ()
    try:
        yield
    except Stopped as error:
        stopped = error.args
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(caught):
            handler = before[number]
            if handler is signal.default_int_handler:
                raise KeyboardInterrupt(*stopped) from None
            if not callable(handler):
                raise SystemExit(_EXIT_STOPPED if stopped else 128 + number) from None
            handler(number, None)


class Channel:
    """Has the `lk_resources` of a trainer, and must last as long as that."""

    def __init__(self, device: str | None = None, threads: int | None = None) -> None:
        self.events: SimpleQueue[tuple[str, Any] | None] = SimpleQueue()
        self.interrupt = ffi.new("sig_atomic_t *")
        put = self.events.put  # the callbacks must not keep `self` alive

        def stepped(_: object, report: Any) -> None:
            put(("step", {member: getattr(report, member) for member in dir(report)}))

        callbacks: dict[str, Callable[..., None]] = {
            "notice": lambda _, text: put(("warning", from_c(text))),
            "inform": lambda _, text: put(("message", from_c(text))),
            "stepped": stepped,
            "validated": lambda _, step, scores: put(("validation", [step, scores_of(scores)])),
        }
        types = dict(ffi.typeof("lk_listener").fields)
        listener = {name: ffi.callback(types[name].type, f) for name, f in callbacks.items()}
        self._members = {
            "device": to_c(device),
            "threads": threads or 0,
            "listener": listener | {"step_interval": INTERVAL},
            "interrupt": self.interrupt,
        }
        self.resources = ffi.new("lk_resources *", self._members)

    def stop(self) -> None:
        self.interrupt[0] = 1

    def drain(self, sink: Sink) -> None:
        while not self.events.empty():
            if event := self.events.get():
                sink(*event)

    def wait(self, call: Callable[[], T], sink: Sink) -> T:
        """Makes the call in another thread, since Python handles no signal inside a C function."""
        try:
            with _deferring_signals(self.stop), ThreadPoolExecutor(1) as pool:
                future = pool.submit(call)
                future.add_done_callback(lambda _: self.events.put(None))
                try:
                    while not future.done():
                        with suppress(Empty):  # a signal may have gone to another thread
                            if event := self.events.get(timeout=INTERVAL):
                                sink(*event)
                except BaseException:
                    self.stop()
                    raise
                self.drain(sink)
                if isinstance(error := future.exception(), Error):
                    raise error.with_traceback(None)  # its message says it all
                return future.result()
        finally:
            self.interrupt[0] = 0
