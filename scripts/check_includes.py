#!/usr/bin/env python3
"""Check that each folder includes only the folders below it, and each library stays in one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The public headers are written "lockstep/...". launch/ is their client, like any other program.
MAY_INCLUDE = {
    "include": {"lockstep"},
    "core": {"lockstep", "core"},
    "nn": {"lockstep", "core", "nn"},
    "io": {"lockstep", "core", "nn", "io"},
    "dist": {"lockstep", "core", "nn", "io", "dist"},
    "launch": {"lockstep", "launch"},
}
LIBRARY_HEADERS = {
    "core": r"cblas|openblas\w*|cuda\w*|cublas\w*|cudnn\w*|nvrtc",
    "io": r"hdf5\w*|H5\w+|yaml|lzf|zlib|zip|png|jpeglib",
    "dist": r"mpi|mpi-ext|nccl",
}
OWN_FOLDERS = {"lockstep", "tests", *MAY_INCLUDE}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')


def objection(folder: str, header: str, quoted: bool) -> str | None:
    parts = header.split("/")
    if quoted or parts[0] in OWN_FOLDERS:
        if parts[0] in MAY_INCLUDE[folder] and ".." not in parts:
            return None
        return f"{folder}/ may include only from {', '.join(sorted(MAY_INCLUDE[folder]))}"
    for owner, pattern in LIBRARY_HEADERS.items():
        if owner != folder and re.fullmatch(rf"({pattern})\.h", parts[-1]):
            return f"only {owner}/ may use this library"
    return None


def faults(folder: str) -> Iterator[str]:
    for path in sorted((ROOT / folder).rglob("*")):
        if path.suffix not in (".c", ".h", ".inc", ".cu", ".cuh"):
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (reason := objection(folder, match[2], quoted=match[1] == '"')):
                yield f"{path.relative_to(ROOT)}:{number}: {match[2]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for folder in MAY_INCLUDE for fault in faults(folder)) or 0)
