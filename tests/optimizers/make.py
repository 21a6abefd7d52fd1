"""Writes expected.json: a small regression, and how PyTorch trains it with L-BFGS and with
ReduceLROnPlateau. The tests read that file, so only this script needs PyTorch."""

import copy
import json
from pathlib import Path

import torch
from torch import nn

STEPS = 20
LBFGS = {
    "defaults": {},
    "short_history": {"history_size": 3},
    "too_long": {"lr": 30},
    "too_short": {"lr": 0.003},
    "few_evaluations": {"lr": 2, "max_eval": 2},
    "no_line_search": {"lr": 0.2, "line_search_fn": None},
}
PLATEAU = {
    "loss": {"patience": 1, "factor": 0.5, "threshold": 0.1},
    "cooldown": {"patience": 0, "factor": 0.5, "cooldown": 2, "threshold": 0.05, "min_lr": 0.04},
    "r2": {"metric": "r2", "patience": 1, "threshold": 0.1, "threshold_mode": "abs", "eps": 0.01},
}

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
x, held_x = torch.randn(23, 2).round(decimals=2), torch.randn(9, 2).round(decimals=2)
y, held_y = ((2 * a[:, :1]).sin() * a[:, 1:] + a[:, :1] for a in (x, held_x))
start = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 1))


def weights(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}


def closure_for(model):
    def closure():
        model.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        return loss

    return closure


def lbfgs(options):
    """PyTorch's max_eval counts the evaluation at the start, but then allows one more."""
    model = copy.deepcopy(start)
    settings = {"max_iter": 1, "max_eval": 25, "line_search_fn": "strong_wolfe"} | options
    optimizer = torch.optim.LBFGS(model.parameters(), **settings)
    losses = [optimizer.step(closure_for(model)).item() for _ in range(STEPS)]
    return {"options": options, "losses": losses, "parameters": weights(model)}


def plateau(options):
    model, rates = copy.deepcopy(start), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    settings = {key: value for key, value in options.items() if key != "metric"}
    mode = "max" if "metric" in options else "min"
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, **settings)
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step(closure_for(model))
        error = nn.functional.mse_loss(model(held_x), held_y).item()
        schedule.step(1 - error / held_y.var(correction=0).item() if mode == "max" else error)
    return {"options": options, "rates": rates, "parameters": weights(model)}


expected = {
    "torch": torch.__version__,
    "train": {"x": x.tolist(), "y": y.tolist()},
    "validation": {"x": held_x.tolist(), "y": held_y.tolist()},
    "start": weights(start),
    "lbfgs": {name: lbfgs(options) for name, options in LBFGS.items()},
    "plateau": {name: plateau(options) for name, options in PLATEAU.items()},
}
Path(__file__).with_name("expected.json").write_text(json.dumps(expected) + "\n")
