"""The conformance cases on the kernels for bf16 instructions, which are emulated."""

import pytest

from harness import DEVICE, assert_same_bits, failure, result, sets, train, write_job
from test_conformance import CASES, check

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason=f"they do not concern the device {DEVICE}")
SETS = ["emulated_avx512_bf16", "emulated_amx"]
USUAL = ["basic/resnet", "sequence/gpt", "sequence/lstm_masked"]
BITWISE = sets("train.dtype=bf16", "train.bitwise=true", "train.micro_batch_size=2")


@pytest.mark.parametrize("kernels", SETS)
@pytest.mark.parametrize(
    "case", USUAL + [pytest.param(c, marks=pytest.mark.exhaustive) for c in CASES if c not in USUAL]
)
def test_conformance(case, kernels):
    check(case, "bf16", env={"LOCKSTEP_DEBUG": f"poison,{kernels}"})


@pytest.mark.parametrize("kernels", SETS)
def test_bitwise_holds_within_an_instruction_set(kernels):
    write_job()
    train("one", *BITWISE, env={"LOCKSTEP_DEBUG": kernels})
    train("three", *BITWISE, ranks=3, env={"LOCKSTEP_DEBUG": kernels})
    assert_same_bits(result("one"), result("three"))


def test_bitwise_refuses_ranks_whose_bf16_instructions_differ():
    write_job()
    each = "[ $rank = 0 ] || export LOCKSTEP_DEBUG=emulated_amx"
    assert "kind of processor" in failure("train", "job.yaml", *BITWISE, ranks=2, each=each)
