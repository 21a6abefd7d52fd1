data:
  train: {volume: "volumes.h5:/train/images", label: "volumes.h5:/train/labels"}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv3d, channels: 16, kernel: 3, padding: 1, activation: relu}
  - {type: conv3d, channels: 32, kernel: 3, padding: 1, activation: relu}
  - {type: conv3d, channels: 64, kernel: 3, stride: 2, padding: 1, activation: relu}
  - global_pool
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 8, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
