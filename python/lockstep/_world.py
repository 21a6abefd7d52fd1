"""The ranks that work together."""

import atexit
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from lockstep._errors import Error, InvalidError
from lockstep._library import check, ffi, from_c, lib, to_c


class Communicator(Protocol):
    """An mpi4py communicator."""

    def py2f(self) -> int: ...
    def bcast(self, obj: Any, root: int = ...) -> Any: ...


class World:
    def __init__(self, opener: Any, *arguments: int) -> None:
        made = ffi.new("lk_world **")
        check(opener(*arguments, made))
        self.pointer = made[0]
        self.size: int = lib.lk_world_size(self.pointer)
        self.is_root: bool = lib.lk_world_rank(self.pointer) == 0

    def close(self) -> None:
        lib.lk_world_close(self.pointer)

    def check_same(self, subject: str, text: str) -> None:
        check(lib.lk_world_check_same(self.pointer, to_c(subject), to_c(text)))

    def check_thread_support(self) -> None:
        """For a call that runs in another thread than the one that started MPI."""
        mpi = sys.modules.get("mpi4py.MPI")
        if self.size > 1 and mpi and mpi.Query_thread() < mpi.THREAD_SERIALIZED:
            raise InvalidError("this needs an mpi4py.rc.thread_level of serialized or multiple")

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """Makes an exception in the block collective, so that no rank is left waiting."""
        try:
            yield
        except BaseException as error:
            status = error.status if isinstance(error, Error) else lib.LK_FAILED
            message = to_c(str(error) or type(error).__name__)
            lib.lk_world_agree(self.pointer, lib.lk_set_error(status, message))
            raise
        check(lib.lk_world_agree(self.pointer, lib.LK_OK))


def _check_same_mpi() -> None:
    """A communicator of another MPI would crash ours."""
    from mpi4py import MPI

    ours = ffi.new("char[]", 1 << 16)
    lib.MPI_Get_library_version(ours, ffi.new("int *"))
    versions = [
        text.partition("\n")[0].rstrip("\0") for text in (from_c(ours), MPI.Get_library_version())
    ]
    if versions[0] != versions[1]:
        raise InvalidError(
            "Lockstep uses {}, but mpi4py uses {}; build both with the same MPI".format(*versions)
        )


def world_of(comm: Communicator | None) -> World:
    """Without a communicator, this process alone."""
    if comm is None:
        return World(lib.lk_world_alone)
    if not hasattr(comm, "py2f"):
        raise InvalidError(f"`comm` must be an mpi4py communicator, not {type(comm).__name__}")
    _check_same_mpi()
    return World(lib.lk_world_from_mpi, comm.py2f())


@functools.cache
def launched_world() -> World:
    """The ranks that a launcher has started. It stays open, because MPI starts only once."""
    world = World(lib.lk_world_open)
    atexit.register(world.close)
    return world
