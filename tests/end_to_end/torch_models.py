"""Trains a module and its conversion side by side."""

import copy

import numpy as np
import torch

import lockstep

torch.set_num_threads(1)


def first(result):
    while not isinstance(result, torch.Tensor):
        result = next(iter(result.values())) if isinstance(result, dict) else result[0]
    return result


def as_array(x):
    return (torch.view_as_real(x) if x.is_complex() else x).detach().numpy().copy()


def trainer_for(model, target, rate=1.0, **settings):
    shapes = model.fields | {"target": target.shape[1:]}
    return lockstep.Trainer(
        {
            "data": {"train": {name: {"shape": list(shape)} for name, shape in shapes.items()}},
            "model": model,
            "losses": [{"type": "mse", "target": "target"}],
            "train": {"dtype": "f64", "optimizer": {"type": "sgd", "lr": rate}} | settings,
        },
        threads=1,
    )


def assert_trains_alike(module, inputs, tolerance, steps=1, rate=1.0):
    """Compares the outputs, the losses and each tensor's change. Returns the converted model."""
    model, twin = lockstep.from_torch(module, **inputs), copy.deepcopy(module)
    arrays = {name: as_array(x) for name, x in inputs.items()}
    with torch.no_grad():
        output = first(twin.eval()(**inputs))
    target = torch.randn_like(output)
    optimizer = torch.optim.SGD(twin.train().parameters(), rate)
    with trainer_for(model, target, rate) as trainer:
        scale = float(output.abs().max())
        np.testing.assert_allclose(trainer.predict(arrays), output, tolerance, tolerance * scale)
        for _ in range(steps):
            loss = (first(twin(**inputs)) - target).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ours = trainer.step(arrays, target=target.numpy())
            np.testing.assert_allclose(ours, loss.item(), tolerance)
        trained = trainer.state_dict(module)
    start, end = module.state_dict(), twin.state_dict()
    assert trained.keys() == end.keys()
    names = [n for n, x in end.items() if torch.is_tensor(x) and "num_batches" not in n]
    changes = {n: as_array(end[n]).astype(float) - as_array(start[n]) for n in names}
    largest = max(np.abs(change).max() for change in changes.values())
    assert largest > 0
    for name, change in changes.items():
        # The first term is for gradients that are zero but for rounding.
        allowed = tolerance * (1e-2 * largest + np.abs(change).max())
        allowed += steps * np.finfo(as_array(output).dtype).eps * np.abs(as_array(end[name])).max()
        found = as_array(trained[name]).reshape(change.shape)
        np.testing.assert_allclose(found, as_array(end[name]), 0, allowed, err_msg=name)
    return model
