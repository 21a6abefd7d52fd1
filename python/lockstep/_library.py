"""The C library. Its declarations are read from its own headers, so they cannot drift."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cffi

from lockstep._errors import error_of

StrPath = str | os.PathLike[str]
DIRECTORY = Path(__file__).parent
_HEADERS = "status shape score import trainer tensor steps weights onnx report summary"


def _declarations(header: str) -> str:
    text = (DIRECTORY / "include" / f"{header}.h").read_text("utf-8")
    return re.sub(r"^(#(.*\\\n)*.*|LK_(BEGIN|END)_API)$", "", text, flags=re.MULTILINE)


ffi: Any = cffi.FFI()
ffi.cdef("typedef int sig_atomic_t;" + "".join(map(_declarations, _HEADERS.split())))
ffi.cdef("int MPI_Get_library_version(char *, int *);")  # of the MPI that the library links

# cffi would unload it as Python exits, under the threads of any trainer that is still open.
lib: Any = ffi.dlopen(str(DIRECTORY / "liblockstep.so"), ffi.RTLD_NOW | ffi.RTLD_NODELETE)


def check(status: int) -> None:
    if status != lib.LK_OK:
        raise error_of(status, from_c(lib.lk_error_message()))


def from_c(string: Any) -> str:
    return os.fsdecode(ffi.string(string))


def to_c(text: StrPath | None) -> Any:
    """A C string or NULL. A structure that points at it does not keep it alive."""
    if text is None:
        return ffi.NULL
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise error_of(lib.LK_INVALID, f"{text!r} has a null character")
    return ffi.new("char[]", encoded)


class Strings:
    """An array of C strings, which lasts as long as this object."""

    def __init__(self, texts: Iterable[StrPath]) -> None:
        self._strings = [to_c(text) for text in ([texts] if isinstance(texts, str) else texts)]
        self.items = ffi.new("char *[]", self._strings)
        self.count = len(self._strings)
        self.names = (self.items, self.count)
