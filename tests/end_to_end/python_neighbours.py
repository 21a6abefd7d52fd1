"""A program that imports its arguments in their order, and then uses them all beside Lockstep."""

import importlib
import os
import sys

for name in sys.argv[1:]:
    importlib.import_module(name)

import h5py  # noqa: E402
import numpy as np  # noqa: E402

import lockstep  # noqa: E402

assert ("torch" in sys.modules) == ("torch" in sys.argv)
x = np.random.default_rng(0).normal(size=(12, 3))
with h5py.File("x.h5", "w") as file:
    file.create_dataset("x", data=x, compression="lzf")
    file["y"] = x[:, 0] > 0
fields, still_open = {"x": "x.h5:/x", "y": "x.h5:/y"}, [h5py.File("x.h5")]
if "netCDF4" in sys.argv:
    import netCDF4

    with netCDF4.Dataset("y.nc", "w") as file:
        file.createDimension("example", 12)
        file.createVariable("y", "f8", ["example"], zlib=True)[:] = x[:, 0] > 0
    fields["y"] = "y.nc:/y"
    still_open.append(netCDF4.Dataset("y.nc"))

job = {
    "data": {"train": fields},
    "layers": [{"type": "dense", "units": 1}],
    "losses": [{"type": "mse", "target": "y"}],
    "train": {"batch_size": 4, "epochs": 2, "optimizer": "adam", "dtype": "f64"},
}
comm = sys.modules["mpi4py.MPI"].COMM_WORLD if "mpi4py.MPI" in sys.argv else None
lockstep.train(job, "run", comm=comm, stop_at_step=3)
net = lockstep.load(lockstep.train(job, "run", ranks=int(os.environ["RANKS"])).best)
with h5py.File("run/latest.h5") as file:
    want = x @ file["parameters/0.weight"][()].T + file["parameters/0.bias"]
assert np.allclose(net.predict(x="x.h5:/x"), want)

# The others still work.
with h5py.File("again.h5", "w") as file:
    zeros = file.create_dataset("zeros", data=np.zeros(1000), compression="lzf")
    file.flush()
    assert zeros.id.get_storage_size() < 1000
assert all(np.array_equal(file["y"][:], x[:, 0] > 0) for file in still_open)
if "torch" in sys.argv:
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(3, 1)).double()
    module.load_state_dict(net.state_dict())
    assert np.allclose(module(torch.from_numpy(x)).detach(), net.predict(x=torch.from_numpy(x)))

    module[0].register_buffer("index", torch.arange(3))
    module[0].weight = torch.nn.Parameter(torch.zeros(1, dtype=torch.complex128))
    job["data"]["train"] = {"x": x[:, :2], "y": x[:, 0]}
    trainer = lockstep.Trainer(job)
    module.load_state_dict(trainer.state_dict(module))
    assert module[0].weight.item() == complex(*trainer.parameters()["0.weight"][0])
print("all work")
