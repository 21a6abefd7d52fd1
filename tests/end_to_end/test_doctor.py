"""What Lockstep says about the machine, and does on one without NVIDIA's libraries."""

import re
import subprocess

from harness import BINARY, failure, lockstep, train, write_job

NO_DRIVER = {"LOCKSTEP_NVIDIA_LIBRARY": "libcuda.so.absent"}


def test_report():
    said = lockstep("doctor", ranks=3, device="cpu", env=NO_DRIVER).stdout
    for line in (
        r"MPI +\w",
        "BLAS +OpenBLAS",
        r"BLAS kernel +\w",
        r"HDF5 +\d",
        "HDF5 filters .*gzip",
    ):
        assert len(re.findall(f"^{line}", said, re.MULTILINE)) == 1, line
    assert re.findall(r"^Rank +(\d) on .*, cores \d", said, re.MULTILINE) == ["0", "1", "2"]
    assert re.search(r"All-reduce +correct; .* through MPI .* GB/s", said)


def test_without_a_driver_auto_uses_the_cpu_and_cuda_says_why_not():
    write_job(train={"steps": 1})
    assert "CPU thread" in train("run", device="auto", env=NO_DRIVER).stderr
    message = failure("train", "job.yaml", device="cuda", env=NO_DRIVER)
    assert re.search("driver is missing|built without the CUDA toolkit", message)


def test_the_binary_links_nothing_of_nvidias():
    needed = subprocess.run(["ldd", BINARY], capture_output=True, text=True, check=True).stdout
    assert "libhdf5" in needed
    assert not re.search("libcu(da|blas|dnn)|libnccl|libnvrtc", needed)
