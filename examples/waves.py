"""Waves in a square basin, by linear finite elements on a random mesh for each trajectory."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
SIDE = 14  # nodes along a wall, one unit apart
FRAMES, SUBSTEPS, DT = 31, 10, 0.05


def make_mesh(rng: np.random.Generator) -> tuple[Array, Array]:
    """The nodes of a shaken grid, and triangles that cut each cell along its shorter diagonal."""
    grid = np.indices((SIDE, SIDE)).reshape(2, -1).T
    nodes = grid + rng.uniform(-0.25, 0.25, grid.shape) * (grid % (SIDE - 1) > 0)
    cells = np.arange(SIDE**2).reshape(SIDE, SIDE)[:-1, :-1].reshape(-1, 1) + np.array(
        [0, SIDE, SIDE + 1, 1]
    )
    diagonals = np.linalg.norm(nodes[cells[:, :2]] - nodes[cells[:, 2:]], axis=-1)
    cells = np.where(diagonals[:, :1] < diagonals[:, 1:], cells, np.roll(cells, 1, axis=1))
    return nodes, np.concatenate([cells[:, [0, 1, 2]], cells[:, [2, 3, 0]]])


def laplacian(nodes: Array, triangles: Array) -> Array:
    """Minus the stiffness matrix, over the lumped masses."""
    sides = nodes[np.roll(triangles, 1, axis=1)] - nodes[np.roll(triangles, -1, axis=1)]
    areas = abs(np.linalg.det(sides[:, :2])) / 2
    elements = sides @ sides.transpose(0, 2, 1) / (4 * areas[:, None, None])
    stiffness = np.zeros((len(nodes), len(nodes)))
    np.add.at(stiffness, (triangles[:, :, None], triangles[:, None]), elements)
    masses = np.bincount(triangles.ravel(), areas.repeat(3) / 3)
    matrix: Array = -stiffness / masses[:, None]
    return matrix


def simulate(rng: np.random.Generator) -> dict[str, Array]:
    """A state is each node's height and vertical velocity. It starts as three humps at rest."""
    nodes, triangles = make_mesh(rng)
    acceleration = laplacian(nodes, triangles)
    distances = np.linalg.norm(nodes[:, None] - rng.uniform(0, SIDE - 1, (3, 2)), axis=-1)
    height, velocity = np.exp(-(distances**2) / 5) @ rng.normal(0, 2, 3), np.zeros(len(nodes))
    states = []
    for _ in range(FRAMES):
        states.append(np.stack([height, velocity], axis=-1))
        for _ in range(SUBSTEPS):
            height = height + DT / 2 * velocity
            velocity = velocity + DT * (acceleration @ height)
            height = height + DT / 2 * velocity
    pairs = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    edges = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0).astype("i4")
    return {"states": np.array(states, "f4"), "nodes": nodes.astype("f4"), "edges": edges}


if __name__ == "__main__":
    for seed, (split, count) in enumerate({"train": 200, "test": 20}.items()):
        rng = np.random.default_rng(seed)
        trajectories = [simulate(rng) for _ in range(count)]
        for name in trajectories[0]:
            np.save(f"{split}-{name}.npy", np.stack([each[name] for each in trajectories]))
