"""Each case in tests/cases trains to the values that PyTorch gives."""

from pathlib import Path

import numpy as np
import pytest

from harness import DEVICE, DTYPES, lockstep, logged, parameters, read_hdf5, sets, step_of

# (relative, absolute), in the 2-norm. Rounding each of PyTorch's layers to bf16 moves the worst
# case by 0.09.
TOLERANCE = {"f64": (1e-7, 1e-9), "f32": (1e-3, 1e-5), "bf16": (0.25, 0), "f16": (0.08, 0)}

PROCESSOR_FLAGS = {
    "portable": set(),
    "avx2": {"avx2", "fma"},
    "avx512": {"avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl"},
}

ROOT = Path(__file__).resolve().parents[1] / "cases"
CASES = sorted(str(job.parent.relative_to(ROOT)) for job in ROOT.rglob("job.yaml"))
assert CASES, f"{ROOT} has no cases"

# mpirun is slow to start, so only these run under it in every type, and predict under it too.
SENSITIVE_TO_RANKS = [
    "basic/batch_norm",
    "basic/fewer_examples_than_ranks",
    "basic/micro_batches",
    "basic/resnet",
]


def f32_and(dtype):
    """For a test that goes through every case once more. The sanitizers take it in f32 alone."""
    return pytest.mark.parametrize("dtype", ["f32", pytest.param(dtype, marks=pytest.mark.repeat)])


def assert_close(what, got, want, dtype, start=0):
    """With `start`, the tolerance follows how far training moved the tensor, not its size."""
    got, (relative, absolute) = np.asarray(got, "f8"), TOLERANCE[dtype]
    assert got.shape == np.shape(want), what
    assert np.linalg.norm(got - want) <= relative * np.linalg.norm(want - start) + absolute, what


def pooled(tensors):
    """16 bits are too coarse to judge a small tensor alone. Buffers stay apart, because they move
    far more and would hide the parameters."""
    groups = {}
    for name in sorted(tensors):
        is_buffer = name.endswith(("running_mean", "running_var", ".mean", ".std"))
        groups.setdefault("buffers" if is_buffer else "parameters", []).append(tensors[name])
    return {name: np.concatenate(group, axis=None) for name, group in groups.items()}


def check_parameters(case, dtype):
    got, want = parameters("run"), read_hdf5(case / "expected.h5", "parameters")
    assert {name: got[name].shape for name in got} == {name: want[name].shape for name in want}
    init = read_hdf5(case / "init.h5", "parameters")
    start = {name: init.get(name, 0 * want[name]) for name in want}
    if dtype in ("bf16", "f16"):
        got, want, start = map(pooled, (got, want, start))
    for name in want:
        assert_close(name, got[name], want[name], dtype, start[name])


def check(name, dtype, ranks=None, env=None):
    case = ROOT / name
    words = ["--init", case / "init.h5", "--out", "run", *sets(f"train.dtype={dtype}")]
    lockstep("train", case / "job.yaml", *words, ranks=ranks, env=env)
    ranks = ranks if name in SENSITIVE_TO_RANKS else None
    lockstep("predict", "run/latest.h5", "--output", "output.h5", ranks=ranks, env=env)

    want = read_hdf5(case / "expected.h5")
    steps = len(want["train_loss"])
    assert logged("run", "step") == list(range(1, steps + 1))
    assert step_of("run/latest.h5") == steps
    assert_close("loss of each step", logged("run", "loss"), want["train_loss"], dtype)
    check_parameters(case, dtype)
    validation_loss = logged("run", "loss", "validation")[-1]
    assert_close("validation loss", validation_loss, want["validation_loss"], dtype)
    assert_close("output", read_hdf5("output.h5")["output"], want["output"], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_one_rank(case, dtype):
    check(case, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", SENSITIVE_TO_RANKS)
def test_four_ranks(case, dtype):
    check(case, dtype, ranks=4)


@pytest.mark.repeat
@pytest.mark.parametrize("case", [case for case in CASES if case not in SENSITIVE_TO_RANKS])
def test_four_ranks_in_f64(case):
    check(case, "f64", ranks=4)


@f32_and("bf16")
@pytest.mark.parametrize("switch", ["unfused", pytest.param("poison", marks=pytest.mark.repeat)])
@pytest.mark.parametrize("case", CASES)
def test_debug_switch(case, switch, dtype):
    check(case, dtype, env={"LOCKSTEP_DEBUG": switch})


@f32_and("f64")
@pytest.mark.parametrize("isa", PROCESSOR_FLAGS)
@pytest.mark.parametrize("case", CASES)
def test_instruction_set(case, isa, dtype):
    if DEVICE != "cpu":
        pytest.skip(f"{isa} does not concern the device {DEVICE}")
    if not PROCESSOR_FLAGS[isa] <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this processor lacks {isa}")
    check(case, dtype, env={"LOCKSTEP_ISA": isa})
