#!/usr/bin/env python3
"""Check that each directory includes only those before it, and each library stays in one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

SUBDIRECTORIES = {
    "core": "base config graph device plan cpu cuda eager",
    "nn": "model layers formula loss metrics optim builder train",
    "io": "fs json hdf5 dataset job run weights results import tensors onnx report",
    "dist": "comm runtime data train eval run api",
}
# The public headers come first, and are written "lockstep/...".
ORDER = ["lockstep"] + [
    f"{top}/{name}" for top, names in SUBDIRECTORIES.items() for name in names.split()
]
MAY_INCLUDE = {directory: ORDER[: i + 1] for i, directory in enumerate(ORDER)}
MAY_INCLUDE["launch"] = ["lockstep", "launch"]  # a client, like any other program
LIBRARY_HEADERS = {
    "core/base": r"hwloc",
    "core/cpu": r"cblas|openblas\w*|sleef",
    "core/cuda": r"cuda\w*|cublas\w*|cudnn\w*|nvrtc",
    "io": r"hdf5\w*|H5\w+|yaml|lzf|zlib|zip|png|jpeglib|jansson",
    "dist/comm": r"mpi|mpi-ext|nccl",
}
SUFFIXES = (".c", ".h", ".inc", ".cpp", ".cuh")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')
TAG = re.compile(r"^(?:typedef )?(?:struct|union|enum) (\w+) \{", re.MULTILINE)


def directory_of(path: str) -> str:
    parts = path.removeprefix("include/").split("/")
    return "/".join(parts[: 2 if parts[0] in SUBDIRECTORIES else 1])


def objection(directory: str, header: str, quoted: bool) -> str | None:
    if quoted or directory_of(header) in MAY_INCLUDE:
        if directory_of(header) in MAY_INCLUDE[directory] and ".." not in header:
            return None
        return f"it does not come before {directory}/"
    for owner, pattern in LIBRARY_HEADERS.items():
        is_owner = f"{directory}/".startswith(f"{owner}/")
        if not is_owner and re.fullmatch(rf"({pattern})\.h", Path(header).name):
            return f"only {owner}/ may use this library"
    return None


def faults() -> Iterator[str]:
    tags: dict[str, str] = {}
    files = (
        file for top in ("include", *SUBDIRECTORIES, "launch") for file in ROOT.glob(f"{top}/**/*")
    )
    for file in sorted(file for file in files if file.suffix in SUFFIXES):
        path, text = str(file.relative_to(ROOT)), file.read_text()
        directory = directory_of(path)
        if directory not in MAY_INCLUDE:
            yield f"{path}: lies in none of the listed directories"
            continue
        for number, line in enumerate(text.splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (reason := objection(directory, match[2], quoted=match[1] == '"')):
                yield f"{path}:{number}: {match[2]}: {reason}"
        for tag in TAG.findall(text):
            if tags.setdefault(tag, path) != path:
                yield f"{path}: {tag} is defined in {tags[tag]} too"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
