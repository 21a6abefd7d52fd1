#!/usr/bin/env python3
"""Print a compilation database without most of the commands that compile a file again.

The SIMD table is built for each instruction set and lane, and clang-tidy would read it as often.
"""

import json
import sys
from pathlib import Path

TABLES = ("lk_simd_portable_i64", "lk_simd_avx2_f32", "lk_simd_avx512_f64")

commands = json.loads(Path(sys.argv[1]).read_text())
kept = [
    entry
    for entry in commands
    if "LK_SIMD_TABLE" not in entry["command"] or any(name in entry["command"] for name in TABLES)
]
json.dump(kept, sys.stdout)
