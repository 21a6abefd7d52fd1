"""Each case in tests/cases trains to the values that PyTorch gives."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import DEVICE, DTYPES, lockstep, logged, parameters, read_hdf5, sample, sets, step_of

# (relative, absolute), in the 2-norm of each tensor. In bf16 the worst one is off by 0.19.
TOLERANCE = {"f64": (1e-7, 1e-9), "f32": (1e-3, 1e-5), "bf16": (0.25, 1e-6), "f16": (0.08, 1e-6)}
EPSILON = {"bf16": 2**-8, "f16": 2**-11}

PROCESSOR_FLAGS = {
    "portable": set(),
    "avx2": {"avx2", "fma"},
    "avx512": {"avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl"},
}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
BEST_SET = [name for name, flags in PROCESSOR_FLAGS.items() if flags <= FLAGS][-1]

ROOT = Path(__file__).resolve().parents[1] / "cases"
CASES = sorted(str(job.parent.relative_to(ROOT)) for job in ROOT.rglob("job.yaml"))
assert CASES, f"{ROOT} has no cases"
SOME_CASES = sample(CASES, CASES[::4])

# mpirun is slow to start, so only these run under it in every type, and predict under it too.
SENSITIVE_TO_RANKS = [
    "basic/batch_norm",
    "basic/fewer_examples_than_ranks",
    "basic/micro_batches",
    "basic/resnet",
]


def f32_and(*dtypes):
    """For a test that goes through every case once more."""
    others = [pytest.param(dtype, marks=pytest.mark.exhaustive) for dtype in dtypes]
    return pytest.mark.parametrize("dtype", ["f32", *others])


def assert_close(what, got, want, dtype, start=0):
    """With `start`, the tolerance follows how far training moved the tensor, not its size."""
    got, (relative, absolute) = np.asarray(got, "f8"), TOLERANCE[dtype]
    assert got.shape == np.shape(want), what
    assert np.linalg.norm(got - want) <= relative * np.linalg.norm(want - start) + absolute, what


def cancels(case, name, move):
    """Whether the gradient is a sum of terms that cancel, as a bias's before a norm is."""
    # That layer attends to values that are all but equal. cuDNN subtracts their rounded mean.
    fused = DEVICE == "cuda" and case.name == "attention_family" and name.startswith(("3.q", "3.k"))
    return move < 1e-12 or fused


def check_parameters(case, dtype):
    got, want = parameters("run"), read_hdf5(case / "expected.h5", "parameters")
    assert {name: got[name].shape for name in got} == {name: want[name].shape for name in want}
    init = read_hdf5(case / "init.h5", "parameters")
    moves = {name: np.linalg.norm(want[name] - init.get(name, 0)) for name in want}
    for name in want:
        if dtype in EPSILON and cancels(case, name, moves[name]):
            rounding = EPSILON[dtype] * max(moves.values())
            assert np.linalg.norm(got[name] - want[name]) <= rounding, name
        else:
            assert_close(name, got[name], want[name], dtype, init.get(name, 0))


def check(name, dtype, ranks=None, env=None, settings=(), predicts_on_ranks=False):
    case = ROOT / name
    words = ["--init", case / "init.h5", "--out", "run", *sets(f"train.dtype={dtype}", *settings)]
    lockstep("train", case / "job.yaml", *words, ranks=ranks, env=env)
    ranks = ranks if predicts_on_ranks or name in SENSITIVE_TO_RANKS else None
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


# Its formula jumps at 1, to which f16 rounds a value of 0.9998.
ON_A_JUMP = ("formula/choices", "f16")


@pytest.mark.parametrize(
    ("case", "dtype"), [(c, d) for d in DTYPES for c in CASES if (c, d) != ON_A_JUMP]
)
def test_one_rank(case, dtype):
    check(case, dtype, env={"LOCKSTEP_DEBUG": "poison"} if DEVICE == "cpu" else None)


@pytest.mark.parametrize("dtype", sample(DTYPES, ["f64", "f16"]))
@pytest.mark.parametrize("case", SENSITIVE_TO_RANKS)
def test_four_ranks(case, dtype):
    check(case, dtype, ranks=4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [case for case in CASES if case not in SENSITIVE_TO_RANKS])
def test_four_ranks_in_f64(case):
    check(case, "f64", ranks=4)


@f32_and("bf16")
@pytest.mark.parametrize("case", SOME_CASES)
def test_unfused(case, dtype):
    check(case, dtype, env={"LOCKSTEP_DEBUG": "unfused"})


@f32_and("f64")
@pytest.mark.parametrize("isa", [name for name in PROCESSOR_FLAGS if name != BEST_SET])
@pytest.mark.parametrize("case", SOME_CASES)
def test_instruction_set(case, isa, dtype):
    if DEVICE != "cpu":
        pytest.skip(f"{isa} does not concern the device {DEVICE}")
    if not PROCESSOR_FLAGS[isa] <= FLAGS:
        pytest.skip(f"this processor lacks {isa}")
    check(case, dtype, env={"LOCKSTEP_ISA": isa})


def test_a_small_tensor_that_moves_the_wrong_way_fails_in_bf16():
    case = ROOT / "basic/resnet"
    check("basic/resnet", "bf16")
    name = "stage.0.bn1.weight"
    start = read_hdf5(case / "init.h5", "parameters")[name]
    with h5py.File("run/latest.h5", "r+") as file:
        file["parameters"][name][...] = 2 * start - file["parameters"][name][...]
    with pytest.raises(AssertionError, match=name):
        check_parameters(case, "bf16")
