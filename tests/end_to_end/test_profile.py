"""--profile"""

import re

import pytest

from harness import assert_same_bits, result, train, write_job


def test_the_table_counts_each_ops_calls_and_work():
    write_job(train={"drop_last": True, "steps": 7, "dtype": "f32"})
    train("plain")
    lines = train("profiled", "--profile").stdout.splitlines()
    assert_same_bits(result("profiled"), result("plain"))
    assert lines[0].split() == ["share", "ms/step", "calls/step", "GFLOP/s", "GB/s", "op"]
    rows = [re.split(r"%? +", line.strip(), maxsplit=5) for line in lines[1:] if "%" in line]
    *ops, everything = rows
    shares = [float(row[0]) for row in ops]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(ops))
    assert float(everything[2]) == pytest.approx(sum(float(row[2]) for row in ops))
    assert float(everything[4]) > 0
    (rates,) = (line.split()[:2] for line in lines if "for comparison" in line)
    assert min(map(float, rates)) > 0
    first_layer = re.escape("matmul f32 [8, 6] of [8, 5]") + r"(, then \d+ instructions)?"
    assert [row[2] for row in ops if re.fullmatch(first_layer, row[5])] == ["1"]
