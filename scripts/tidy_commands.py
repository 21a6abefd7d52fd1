#!/usr/bin/env python3
"""usage: tidy_commands.py BUILD

Writes the compile commands for clang-tidy into BUILD/tidy, and prints their files. The SIMD table
is compiled for each instruction set and lane; one command for each of either is enough to lint it.
Any other file is linted once. Generated sources and Fortran are left out. So is C++, whose headers
take long to parse, unless LOCKSTEP_TEST_EXHAUSTIVE is set.
"""

import json
import os
import sys
from pathlib import Path

TABLES = ("lk_simd_portable_i64", "lk_simd_avx2_f32", "lk_simd_avx512_f64")
LEFT_OUT = (".f90",) if os.environ.get("LOCKSTEP_TEST_EXHAUSTIVE") else (".f90", ".cpp")

build = Path(sys.argv[1])
commands = [
    entry | {"command": entry["command"].replace(" -fno-gnu-unique", "")}  # Clang lacks it
    for entry in json.loads((build / "compile_commands.json").read_text())
    if "LK_SIMD_TABLE" not in entry["command"] or any(name in entry["command"] for name in TABLES)
    if build.resolve() not in Path(entry["file"]).parents and not entry["file"].endswith(LEFT_OUT)
]
once = {entry["command" if "simd/" in entry["file"] else "file"]: entry for entry in commands}
(build / "tidy").mkdir(exist_ok=True)
(build / "tidy/compile_commands.json").write_text(json.dumps(list(once.values())))
print(*sorted({entry["file"] for entry in commands}), sep="\n")
