"""Every kind of thread at once. CI runs this under ThreadSanitizer too."""

from pathlib import Path

from harness import assert_same_bits, examples, result, sets, train, write_job
from sources import HOMES, save


def test_threads_of_all_kinds_change_no_bit():
    """Teams compute and decode, and beside them threads read ahead, exchange, save, keep the lock
    and give pulses."""
    write_job(
        layers=[
            {"type": "dense", "units": 300, "activation": "tanh"},
            "batch_norm",
            {"type": "dense", "units": 3},
        ],
        train={"batch_size": 128, "epochs": 2, "dtype": "f32"},
        checkpoint={"every_steps": 2},
    )
    Path("train.h5").unlink()
    for name, array in examples(600, shape=(5,)).items():
        save("train.h5", array, name, chunks=(40, 2)[: array.ndim], compression="gzip")
    nodes = {"LOCKSTEP_DEBUG": "two_nodes,no_flock"}
    busy = ["--threads=2", "--trace=trace.json", *sets(*HOMES["scratch"], "distributed.timeout=2")]
    train("busy", *busy, ranks=2, env=nodes, device="cpu")
    train("calm", "--threads=1", ranks=2, device="cpu")
    assert_same_bits(result("busy"), result("calm"))
