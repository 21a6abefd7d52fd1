"""Data of any size: the same run from memory, from scratch and from the file."""

import ctypes
import os
import re
import resource
import shutil
import struct
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    MPIRUN,
    UNDER_MPIRUN,
    assert_same_bits,
    command,
    examples,
    logged,
    result,
    sets,
    train,
    write_job,
)
from sources import HOMES, assert_reads, save, see, write_numbering_job


def write_compressed_job(**options):
    write_job(**options)
    Path("train.h5").unlink()
    for name, array in examples(290).items():
        save("train.h5", array, name, chunks=(40, 2)[: array.ndim], compression="gzip")


@pytest.mark.parametrize(
    ("shuffle", "ranks"),
    [("true", None), ("{block: 12}", None), pytest.param("true", 3, marks=pytest.mark.repeat)],
)
def test_the_same_bits_from_every_home_and_across_a_stop(shuffle, ranks):
    write_compressed_job(train={"epochs": 2})
    usual = [f"train.shuffle={shuffle}", "data.validation=0.2"]
    for home, settings in HOMES.items():
        train(home, *sets(*usual, *settings), ranks=ranks)
        assert_same_bits(result(home), result("memory"))
    train("stopped", "--stop-at-step=11", *sets(*usual, *HOMES["file"]), ranks=ranks)
    train("stopped", *sets(*usual, *HOMES["scratch"]), ranks=ranks)
    assert_same_bits(result("stopped"), result("memory"))
    assert not list(Path("tmp").iterdir())


def test_blocks_stay_together():
    write_numbering_job(22, epochs=1, shuffle={"block": 4})
    train("run")
    order = logged("run", "loss")
    assert sorted(order) == list(range(22)) != order
    assert all(order[i - 1] == example - 1 for i, example in enumerate(order) if example % 4)


@pytest.mark.parametrize(("home", "ranks"), [("memory", 2), ("scratch", 2), ("file", None)])
def test_many_tiles(home, ranks):
    """A band of these chunks is larger than a tile, so a tile has only some of the columns."""
    x = np.random.default_rng(0).integers(0, 9, (700, 30, 50)).astype("f4")
    source = save("a.h5", x, chunks=(400, 7, 9), compression="lzf")
    assert_reads(
        {"x": ({"source": source, "rows": "3:"}, x[3:])},
        *HOMES[home],
        "train.batch_size=300",
        ranks=ranks,
    )


def test_the_last_row_beyond_32_bits():
    """The files are sparse, and take no room."""
    rows, last = 2**32 + 5, np.arange(1, 7, dtype="u1").reshape(3, 2)
    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File("a.h5", "w") as file:
        space = h5py.h5s.create_simple((rows, 2))
        h5py.h5d.create(file.id, b"plain", h5py.h5t.STD_U8LE, space, early)
        file.create_dataset("gzip", (rows, 2), "u1", chunks=(1000, 1), compression="gzip")
        file["plain"][-3:] = file["gzip"][-3:] = last
    fields = {name: {"source": f"a.h5:/{name}"} for name in ("plain", "gzip")}
    seen = see({name: source | {"rows": "-3:"} for name, source in fields.items()})
    assert seen["index"].tolist() == [rows - 3, rows - 2, rows - 1]
    assert seen["plain"].tolist() == seen["gzip"].tolist() == last.tolist()

    # One window in each 2^32 + 4 rows, out of all of the data.
    keys = {"window": 1, "stride": rows - 1, "sparse": True}
    ends = {name: source | keys for name, source in fields.items()}
    seen = see(ends, *HOMES["file"])
    assert seen["plain"][-1].tolist() == seen["gzip"][-1].tolist() == last[-1:].tolist()
    Path("a.h5").unlink()


@pytest.mark.repeat
@pytest.mark.parametrize("home", ["memory", pytest.param("file", marks=pytest.mark.exhaustive)])
def test_more_shards_than_file_handles(home):
    shards, handles = 600, 200
    x = np.arange(shards * 1000.0).reshape(-1, 1, 1000)  # of several tiles
    layout = h5py.VirtualLayout((shards, 1000), "f8")
    for i, part in enumerate(x):
        save(f"{i:03}.h5", part, compression="gzip" if i % 2 else None)
        layout[i : i + 1] = h5py.VirtualSource(f"{i:03}.h5", "x", (1, 1000))
    with h5py.File("view.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert_reads(
        {"x": ("???.h5:/x", x[:, 0]), "view": ("view.h5:/x", x[:, 0])},
        *HOMES[home],
        "train.batch_size=300",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (handles, handles)),
    )


def count_opens(directory, run):
    """By any process, for each file."""
    libc, opened, closed = ctypes.CDLL(None), 0x20, 0x10
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        assert libc.inotify_add_watch(watch.fileno(), directory.encode(), opened | closed) >= 0
        run()
        events, counts = watch.read(1 << 22), Counter()
    while events:
        _, mask, _, size = struct.unpack_from("iIII", events)
        name, events = events[16 : 16 + size].rstrip(b"\0"), events[16 + size :]
        counts[name] += bool(name and mask & opened)
    return +counts


@pytest.mark.parametrize("chunks", [None, (2, 5)], ids=["contiguous", "chunked"])
def test_shards_are_opened_neither_for_each_read_nor_by_idle_ranks(chunks):
    """Rank 0 has every batch's only micro-batch, so only it has examples to read."""
    for i in range(40):
        save(f"shards/{i}.h5", np.full((6, 5), i, "f4"), chunks=chunks)
        save(f"shards/{i}.h5", np.arange(6) % 3, "y")
    write_job(
        train={"batch_size": 16, "micro_batch_size": 16, "epochs": 1},
        distributed={"cache": 0, "scratch": "none"},
    )
    data = sets(*(f"data.train.{field}=shards/*.h5:/{field}" for field in "xy"))
    alone = count_opens("shards", lambda: train("alone", *data, "--threads=1"))
    assert len(alone) == 40
    together = count_opens("shards", lambda: train("run", *data, "--set=train.epochs=4", ranks=3))
    assert max(together.values()) <= 6
    assert together.total() < alone.total() + 40  # two threads may open one at the same moment


@contextmanager
def running_on_two_ranks(*settings):
    """Gives the ranks' folders in /proc once they are training, and then kills them."""
    if not MPIRUN:
        pytest.skip("mpirun is missing")
    write_compressed_job(train={"epochs": 10**6})
    words = command("train", "job.yaml", "--out=run", "--quiet", *sets(*settings))
    noted = ["sh", "-c", 'echo $$ >> pids; exec "$@"', "sh"]
    launcher = [MPIRUN, "-n", "2", *noted, *words]
    environment = os.environ | UNDER_MPIRUN | {"TMPDIR": str(Path.cwd())}
    with subprocess.Popen(launcher, env=environment, stdin=subprocess.DEVNULL) as launch:
        while launch.poll() is None and not Path("run/metrics.jsonl").exists():
            time.sleep(0.02)
        pids = Path("pids").read_text().split()
        try:
            yield [Path("/proc", pid) for pid in pids]
        finally:
            os.kill(int(pids[0]), 9)


def test_the_ranks_of_a_node_share_one_cache():
    with running_on_two_ranks("data.validation=0.2") as ranks:
        maps = [(rank / "maps").read_text() for rank in ranks]
    first, second = (set(re.findall(r"(\d+) +/memfd:lockstep-cache", text)) for text in maps)
    assert first == second
    assert len(first) == 2  # one for each field, which validation shares


def test_scratch_is_shared_and_gone_after_a_kill():
    folder = str(Path("tmp").resolve())
    with running_on_two_ranks(*HOMES["scratch"]) as ranks:
        first, second = (
            {fd.stat().st_ino for fd in (rank / "fd").iterdir() if folder in str(fd.resolve())}
            for rank in ranks
        )
    assert first == second
    assert len(first) == 2
    assert not list(Path("tmp").iterdir())


def test_a_slow_file_is_named_once_with_the_command_that_mends_it(monkeypatch):
    if not shutil.which("h5repack"):
        pytest.skip("h5repack is missing")
    Path("it's $HOME").mkdir()
    monkeypatch.chdir("it's $HOME")
    write_compressed_job(train={"epochs": 1})
    said = train("slow", *sets("distributed.cache=0", "distributed.scratch=job.yaml/x")).stderr
    assert "will be slow" in said
    assert "job.yaml/x: Not a directory" in said
    [mend] = re.findall("`(h5repack .*)`", said)
    subprocess.run(mend, shell=True, check=True)
    Path("new.h5").replace("train.h5")
    assert "train.h5" not in train("quick", *sets(*HOMES["file"])).stderr
    assert_same_bits(result("quick"), result("slow"))
