data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv2d, channels: 19, kernel: 5, activation: relu}
  - {type: conv2d, channels: 37, kernel: 5, stride: 2, padding: 2, activation: relu}
  - {type: conv2d, channels: 53, kernel: 3, activation: relu}
  - {type: conv2d, channels: 75, kernel: 4, stride: 3, activation: relu}
  - flatten
  - {type: dense, units: 101, activation: relu}
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 50, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
