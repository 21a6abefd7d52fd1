data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv2d, channels: 32, kernel: 3, padding: 1, activation: relu}
  - {type: conv2d, channels: 64, groups: 32, kernel: 3, padding: 1, activation: relu}
  - {type: conv2d, channels: 128, kernel: 1, stride: 2, activation: relu}
  - {type: conv2d, channels: 128, groups: 32, kernel: 3, padding: 1, activation: relu}
  - {type: conv2d, channels: 128, groups: 16, kernel: 3, padding: 2, dilation: 2, activation: relu}
  - global_pool
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 64, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
