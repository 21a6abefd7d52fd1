"""The benchmark jobs. It imports no NumPy, since a child's peak memory counts its parent's."""

# For each job, its file or the length of its windows of text, and its batch
JOBS: dict[str, tuple[str | int, int]] = {
    "surrogate": ("surrogate", 256),
    "mlp": ("fashion", 128),
    "cnn": ("fashion", 128),
    "resnet": ("fashion", 128),
    "lstm": (64, 64),
    "gpt": (128, 16),
    "pinn": ("points", 2048),
    "fno": ("fields", 16),
    "mesh": ("meshes", 4),
}
OTHER_JOBS: dict[str, tuple[str | int, int]] = {
    "odd": ("fashion", 50),
    "depthwise": ("fashion", 64),
    "grouped": ("fashion", 64),
    "volume": ("volumes", 8),
    "gru": (64, 24),
    "small-batch": ("fashion", 4),
    "resnet-gpu": ("fashion", 1024),
    "gpt-gpu": (1024, 16),
}
ALL_JOBS = JOBS | OTHER_JOBS
