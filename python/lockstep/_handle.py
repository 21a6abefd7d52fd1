"""Owns an `lk_trainer`."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from lockstep._arrays import Array, Workspace
from lockstep._channel import Channel
from lockstep._errors import InvalidError
from lockstep._library import ffi, lib, to_c
from lockstep._progress import Progress
from lockstep._world import Communicator, World, world_of


def _free(pointer: Any, world: World, channel: Channel, pid: int) -> None:
    """The channel is an argument only so that it outlives the trainer."""
    if os.getpid() == pid:  # a forked process lacks the threads that this waits for
        lib.lk_trainer_free(pointer)
        world.close()


class Handle:
    def __init__(
        self, opener: Callable[[World, Channel], Any], comm: Communicator | None, channel: Channel
    ) -> None:
        self.comm, self.world, self.channel = comm, world_of(comm), channel
        self.workspace = Workspace()
        self._lock, self._pid = threading.RLock(), os.getpid()
        try:
            self._pointer = opener(self.world, channel)
        except BaseException:
            self.world.close()
            raise
        self._free: Callable[[], object] = partial(
            _free, self._pointer, self.world, channel, self._pid
        )
        if comm is None:  # freeing is collective, which the garbage collector is not
            self._free = weakref.finalize(self, self._free)
            self._free.atexit = False  # another thread may still be in a call

    def __reduce__(self) -> Any:
        raise TypeError("a network cannot be copied or pickled; load its checkpoint again")

    def close(self) -> None:
        with self._lock:
            if self._pointer:
                self._free()
                self.workspace.close()
            self._pointer = None

    @contextmanager
    def using(self) -> Iterator[Any]:
        """Gives one thread at a time the pointer, in a scope of the workspace."""
        if os.getpid() != self._pid:
            raise InvalidError("a network does not survive a fork; load it in the new process")
        with self._lock:
            if not self._pointer:
                raise InvalidError("this has been closed")
            with self.workspace.scope():
                yield self._pointer
            if not self.channel.events.empty():
                self.channel.drain(Progress(quiet=True))

    def broadcast(self, value: Any) -> Any:
        return value if self.comm is None else self.comm.bcast(value)

    def examples(self, arrays: Mapping[str, Array | None]) -> tuple[Any, list[Any]]:
        """An array of `lk_examples`, and the names that must last as long as it."""
        names = [to_c(name) for name in arrays]
        tensors = [ffi.NULL if a is None else self.workspace.wrap(a) for a in arrays.values()]
        return ffi.new("lk_examples[]", list(zip(names, tensors, strict=True))), names
