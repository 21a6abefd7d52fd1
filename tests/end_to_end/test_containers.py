"""Ranks in namespaces of their own, under a cgroup's limits, and on nodes without a disk."""

import re
from pathlib import Path

import pytest

from harness import (
    ENDLESS,
    assert_same_bits,
    contained,
    examples,
    failure,
    lockstep,
    preloading,
    result,
    sets,
    train,
    training,
    write_job,
)
from sources import HOMES, save

NO_CACHE = sets("distributed.cache=0")


def write_compressed_job(keys=(("steps", 3),)):
    write_job(train=keys)
    Path("train.h5").unlink()
    for name, array in examples(290).items():
        save("train.h5", array, name, chunks=(40, 2)[: array.ndim], compression="gzip")


def in_cgroup(memory="max", cpu="max"):
    """The limits are only files, which a process of any cgroup finds at the root."""
    files = f"echo {memory} >memory.max; echo {cpu} 100000 >cpu.max"
    return {"each": contained(f"mount -t tmpfs x /sys/fs/cgroup; (cd /sys/fs/cgroup; {files})")}


def test_ranks_in_separate_user_namespaces_share_one_cache():
    write_compressed_job(ENDLESS)
    with training("run", ranks=2, each=contained()) as process:
        ranks = [Path(f"/proc/{pid}") for pid in process.pids]
        assert len({(rank / "ns/user").readlink() for rank in ranks}) == 2
        maps = [(rank / "maps").read_text() for rank in ranks]
    first, second = (set(re.findall(r"(\d+) +/memfd:lockstep-cache", text)) for text in maps)
    assert first == second
    assert len(first) == 4  # two fields of two splits


def test_ranks_in_separate_user_namespaces_share_the_scratch_file():
    write_compressed_job()
    train("want", ranks=2)
    said = train("got", *sets(*HOMES["scratch"]), ranks=2, each=contained()).stderr
    assert "train.h5:/x into" in said
    assert_same_bits(result("got"), result("want"))


def test_ranks_in_separate_user_namespaces_exchange_large_messages():
    """MPICH would try to read them from the sender's memory."""
    write_job(layers=[{"type": "dense", "units": 300, "repeat": 2}, {"type": "dense", "units": 3}])
    sharded = sets("distributed.shard_parameters=true", "train.steps=2")
    train("want", *sharded, ranks=2)
    train("got", *sharded, ranks=2, each=contained())
    assert_same_bits(result("got"), result("want"))


def test_ranks_that_cannot_share_divide_the_cache():
    """The inputs take 11,600 bytes."""
    write_compressed_job()
    env = preloading(
        """#include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
            return message->msg_iovlen ? syscall(SYS_sendmsg, socket, message, flags) : -1;
        }"""
    )
    assert "divided among a node's ranks" in lockstep("doctor", ranks=2, env=env).stdout
    train("want", ranks=2)
    for cache, warning in {24000: "each rank holds its own copy of", 23000: "reading"}.items():
        said = train(cache, *sets(f"distributed.cache={cache}"), ranks=2, env=env).stderr
        assert re.search(rf"{warning} \S*train.h5:/x", said)
        assert_same_bits(result(str(cache)), result("want"))


def test_doctor_gives_the_limits_of_the_cgroup():
    said = lockstep("doctor", **in_cgroup(memory=10**9, cpu=150000)).stdout
    assert "Memory        1 GB, the limit of the cgroup\n" in said
    assert "CPU quota     1.5 cores\n" in said
    assert "Data cache    0.5 GB by default" in said


def test_the_default_cache_fits_the_cgroup_and_a_given_one_is_checked():
    """The inputs take 160 MB."""
    write_job(examples(2000, shape=(10000,)), examples(2, shape=(10000,)), train={"steps": 1})
    limit = in_cgroup(memory=150 * 10**6)
    train("run", "--threads=1", **limit)
    words = ["train", "job.yaml", "--out=full", *sets("distributed.cache=4e9")]
    assert "the job's cgroup allows 0.15 GB" in failure(*words, status=1, **limit)


@pytest.mark.parametrize(
    ("disk", "settings", "warning"),
    [
        ("mount --bind disk /var/tmp", [], "train.h5:/x into /var/tmp,"),
        ("mount -t tmpfs x /var/tmp", [], "and ram is in memory (name a disk in"),
        (":", ["distributed.scratch=ram/new"], "ram/new, which is in memory,"),
    ],
)
def test_data_spills_into_a_tmpfs_only_if_the_job_names_it(disk, settings, warning):
    write_compressed_job()
    each = contained(f"mkdir -p disk ram; mount -t tmpfs x ram; {disk}; export TMPDIR=ram")
    assert warning in train("run", *NO_CACHE, *sets(*settings), each=each).stderr
    scratch = "none by default" if "tmpfs" in disk else "/var/tmp"
    assert f"Scratch       {scratch}" in lockstep("doctor", each=each).stdout


def test_an_hdf5_that_is_not_thread_safe_is_named():
    write_compressed_job()
    env = preloading("int H5is_library_threadsafe(_Bool *is) { return *is = 0; }")
    assert re.search(r"HDF5 +[\d.]+, not thread-safe", lockstep("doctor", env=env).stdout)
    said = train("run", "--threads=2", env=env).stderr
    assert said.count("on one thread, since this HDF5 is not thread-safe") == 1
