"""Keeps a job's arrays in its run directory, as HDF5 files that all ranks can read.

A file's name has a hash of the whole array, and a checkpoint's job has the names. That tells
whether a run would continue on the same values, where the library only samples large datasets.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from lockstep._arrays import Array, save
from lockstep._errors import InvalidError
from lockstep._library import ffi, from_c, lib, to_c


def digest_of(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.reshape(-1).data)
    return digest.hexdigest()[:16]


def _newest_job(directory: Path) -> str:
    """Like the library, it skips damaged checkpoints."""
    summary = ffi.new("lk_summary **")
    for path in sorted(directory.glob("checkpoints/step-*.h5"), key=lambda p: (len(p.name), p))[
        ::-1
    ]:
        if lib.lk_summarize_checkpoint(to_c(path), ffi.NULL, summary) == lib.LK_OK:
            job = from_c(summary[0].job)
            lib.lk_summary_free(summary[0])
            return job
    return ""


class RunArrays:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._arrays: dict[Path, tuple[str, Array]] = {}
        self._written: list[Path] = []

    def add(self, name: str, array: Array) -> str:
        """Returns the source that the array will be."""
        path = self._directory / "arrays" / f"{quote(name, safe='')}.{digest_of(array)}.h5"
        self._arrays[path] = name, array
        return f"{path}:/values"

    def write(self) -> None:
        job = _newest_job(self._directory) if self._arrays else ""
        for path, (name, _) in self._arrays.items():
            earlier = re.search(rf"/{re.escape(quote(name, safe=''))}\.[0-9a-f]{{16}}\.h5:", job)
            if earlier and path.name not in job and not name.startswith("test."):
                raise InvalidError(
                    f"the array of data.{name} differs from the one that the run in "
                    f"{self._directory} began with. If this is another job, give it its own `out`. "
                    "To go on from the run's weights, add `resume`"
                )
        for path, (_, array) in self._arrays.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                save(array, f"{path}:/values")
                self._written.append(path)

    def remove_unused(self) -> None:
        """Of the files that this object has written, those that no checkpoint needs."""
        job = _newest_job(self._directory) if self._written else ""
        for path in self._written:
            if path.name not in job:
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()
