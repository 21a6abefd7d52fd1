# A residual network for Fashion-MNIST, trained on flipped and shifted images.
#
#     examples/get-data fashion && lockstep train examples/resnet.yaml

data:
  train:      {image: "data/fashion.h5:/train/images", label: "data/fashion.h5:/train/labels"}
  validation: {image: "data/fashion.h5:/test/images",  label: "data/fashion.h5:/test/labels"}

blocks:
  conv:
    args: {channels: 32}
    layers:
      - {type: conv2d, channels: $channels, kernel: 3, padding: same, bias: false}
      - {type: batch_norm, activation: relu}
  stage:  # halves the image, then adds a branch of two convolutions to it
    args: {channels: 32, padding: 0}
    layers:
      - {name: widen, type: conv, channels: $channels}
      - {name: pool, type: max_pool2d, kernel: 2, padding: $padding}
      - {name: branch, type: conv, channels: $channels, repeat: 2}
      - {type: add, inputs: [pool, branch]}

layers:
  - {type: random_flip, axis: 1}                  # these two act only in training
  - {type: random_crop, padding: 1}
  - {type: rescale, scale: 0.0111, offset: -0.81}
  - {type: stage, channels: 32}                   # 14 x 14 x 32
  - {type: stage, channels: 64}                   # 7 x 7 x 64
  - {type: stage, channels: 128, padding: 1}      # 4 x 4 x 128
  - global_pool
  - {type: dense, units: 10}

losses: [{type: cross_entropy, target: label, label_smoothing: 0.1}]
metrics: [accuracy]

train:
  batch_size: 128
  epochs: 20
  optimizer: {type: sgd, lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 5e-4, decay_vectors: false}
  schedule: {type: linear, warmup_steps: 500}  # up, and then down to 0
