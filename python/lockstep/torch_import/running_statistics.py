"""A batch norm that `forward` calls several times.

PyTorch moves the running statistics in each call. Lockstep moves them once, towards a weighted mean
over the calls. With the right weights and momentum, the two are the same.
"""

import collections
import math
from collections.abc import Iterable
from typing import Any

import torch

from .capture import module_of
from .layers import WEIGHTED
from .model import refusal
from .nodes import Layer, Node

MEAN, VARIANCE, TRAINS, MOMENTUM, EPS = range(3, 8)  # places among the arguments


def _updates(node: Any) -> bool:
    is_batch_norm = node.target in (torch.ops.aten.batch_norm.default, WEIGHTED)
    return bool(is_batch_norm and node.args[TRAINS] and node.args[MEAN] is not None)


def merge_updates(program: Any) -> None:
    """Gives each call its weight, and all of them the momentum of the whole sequence."""
    calls = collections.defaultdict(list)
    moved: set[Any] = set()
    for node in program.graph.nodes:
        if _updates(node):
            calls[node.args[MEAN]].append(node)
            moved |= {node.args[MEAN], node.args[VARIANCE]}
        elif node.users and moved.intersection(node.all_input_nodes):
            why = "it reads running statistics that a batch norm before it has changed"
            raise refusal(node.target, module_of(node), why)
    for nodes in (nodes for nodes in calls.values() if len(nodes) > 1):
        rates = [node.args[MOMENTUM] for node in nodes]
        parts = [rate * math.prod(1 - r for r in rates[i + 1 :]) for i, rate in enumerate(rates)]
        momentum = 1 - math.prod(1 - rate for rate in rates)
        for node, part in zip(nodes, parts, strict=True):
            weight = part / momentum if momentum else 1 / len(nodes)
            node.target = WEIGHTED
            node.args = (*node.args[:MOMENTUM], momentum, node.args[EPS], weight)
    program.graph_module.recompile()


def weigh_layers(nodes: Iterable[Node]) -> None:
    """Lockstep also weighs a call by its number of values, which PyTorch does not."""
    calls = collections.defaultdict(list)
    for x in nodes:
        if isinstance(x, Layer) and "statistics_weight" in x.options:
            calls[x.parameters["running_mean"]].append(x)
    for layers in calls.values():
        if not math.isclose(sum(x.options["statistics_weight"] for x in layers), 1, rel_tol=1e-12):
            why = "it is called several times, and each call must lead to an output"
            raise refusal("batch_norm", layers[0].module or "", why)
        for x in layers:
            x.options["statistics_weight"] /= math.prod(x.shape[:-1])
        if len(layers) == 1:
            del layers[0].options["statistics_weight"]
