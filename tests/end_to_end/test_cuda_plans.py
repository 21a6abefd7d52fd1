"""The real cuDNN plans every convolution and attention that it is offered, for an H100, and the
real NVRTC compiles every kernel. The mock does no work here, so the jobs keep their full size.
The conformance tests do the same for every case in f32."""

import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, gpu, lockstep, need_fused_attention, reports, sets

BENCHMARKS = sorted((ROOT / "bench").glob("*.yaml"))
CONVOLUTION, ATTENTION = r"conv(_transpose)?\dd", r"attention|transformer"
CASES = [
    job
    for job in sorted((ROOT / "tests/cases").rglob("job.yaml"))
    if re.search(f"{CONVOLUTION}|{ATTENTION}", job.read_text())
]


def plan(job, *settings):
    """Under `strict`, a kernel that a library declines is an error."""
    need_fused_attention()
    words = ["train", job, "--out", "run", "--stop-at-step", 0, *sets(*settings)]
    said = lockstep(*words, **gpu("no_self_test,strict", dry=1)).stderr
    (counts,) = reports()
    print({name: count for name, count in counts.items() if re.search("plans|kernels", name)})
    assert (counts["convolution_plans"] > 0) == bool(re.search(CONVOLUTION, job.read_text()))
    if re.search(ATTENTION, job.read_text()):
        assert counts["attention_plans"] > 0 or "attention is not fused" in said
    return counts


@pytest.mark.parametrize("job", BENCHMARKS, ids=lambda job: job.stem)
def test_benchmark(job, benchmark_data):
    counts = plan(Path(shutil.copy(job, benchmark_data)))
    assert (counts["attention_plans"] > 0) == (job.stem == "gpt-gpu")


@pytest.mark.parametrize("job", CASES, ids=lambda job: job.parent.name)
def test_case_in_bf16(job):
    plan(job, "train.dtype=bf16")
