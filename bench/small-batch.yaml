data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv2d, channels: 32, kernel: 3, padding: same, activation: relu}
  - {type: max_pool2d, kernel: 2}
  - {type: conv2d, channels: 64, kernel: 3, padding: same, activation: relu}
  - {type: max_pool2d, kernel: 2}
  - flatten
  - {type: dense, units: 128, activation: relu}
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 4, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
