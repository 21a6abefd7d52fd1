data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
blocks:
  separable:
    args: {from: 32, to: 64, stride: 1}
    layers:
      - {type: conv2d, channels: $from, groups: $from, kernel: 3, stride: $stride, padding: 1, bias: false}
      - {type: batch_norm, activation: relu}
      - {type: conv2d, channels: $to, kernel: 1, bias: false}
      - {type: batch_norm, activation: relu}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv2d, channels: 32, kernel: 3, padding: 1, activation: relu}
  - {type: separable, from: 32, to: 64}
  - {type: separable, from: 64, to: 128, stride: 2}
  - {type: separable, from: 128, to: 128}
  - {type: separable, from: 128, to: 256, stride: 2}
  - global_pool
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 64, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
