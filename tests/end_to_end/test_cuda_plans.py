"""The real cuDNN plans every convolution and attention of the benchmarks for an H100, and the real
NVRTC compiles every kernel. The mock does no work here, so the jobs keep their full size."""

import shutil

import pytest

from harness import ROOT, gpu, lockstep, need_fused_attention, reports, sample

JOBS = sorted(ROOT.glob("bench/*.yaml"))


@pytest.mark.parametrize(
    "job", sample(JOBS, [ROOT / "bench/resnet-gpu.yaml"]), ids=lambda job: job.stem
)
def test_no_library_declines(job, benchmark_data):
    need_fused_attention()
    words = ["train", shutil.copy(job, benchmark_data), "--out", "run", "--stop-at-step", 0]
    lockstep(*words, **gpu("no_self_test,strict,no_cache", dry=1))
    shutil.rmtree("run")
    (counts,) = reports()
    print({name: count for name, count in counts.items() if name.endswith(("plans", "kernels"))})
    assert counts["compiled_kernels"] > 0
    assert (counts["convolution_plans"] > 0) == ("type: conv" in job.read_text())
    assert (counts["attention_plans"] > 0) == (job.stem == "gpt-gpu")
