data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
blocks:
  conv_bn:
    args: {channels: 32, kernel: 3, stride: 1}
    layers:
      - {name: conv, type: conv2d, channels: $channels, kernel: $kernel, stride: $stride, padding: same, bias: false}
      - {name: bn, type: batch_norm}
  residual:
    args: {channels: 32}
    layers:
      - {name: a, type: conv_bn, channels: $channels, activation: relu}
      - {name: b, type: conv_bn, channels: $channels}
      - {type: add, inputs: [b, input], activation: relu}
  downsample:
    args: {channels: 64}
    layers:
      - {name: a, type: conv_bn, channels: $channels, stride: 2, activation: relu}
      - {name: b, type: conv_bn, channels: $channels}
      - {name: skip, type: conv_bn, input: input, channels: $channels, kernel: 1, stride: 2}
      - {type: add, inputs: [b, skip], activation: relu}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - {type: conv_bn, channels: 128, activation: relu}
  - {type: residual, channels: 128, repeat: 2}
  - {type: downsample, channels: 256}
  - {type: residual, channels: 256}
  - {type: downsample, channels: 512}
  - {type: residual, channels: 512}
  - global_pool
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 1024, epochs: 1, dtype: bf16, optimizer: {type: sgd, lr: 0.05, momentum: 0.9}}
