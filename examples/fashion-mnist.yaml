# A small CNN for Fashion-MNIST, which scripts/demo trains.
#
#     examples/get-data fashion && lockstep train examples/fashion-mnist.yaml

# Each field is FILE:/dataset, with FILE relative to this file. Shapes and types come from the data.
data:
  train:
    image: data/fashion.h5:/train/images  # 60000 x 28 x 28 bytes
    label: data/fashion.h5:/train/labels
  validation:
    image: data/fashion.h5:/test/images
    label: data/fashion.h5:/test/labels

# A block is a layer type of your own.
blocks:
  stage:
    args: {channels: 16}
    layers:
      - {type: conv2d, channels: $channels, kernel: 3, padding: same, activation: relu}
      - {type: max_pool2d, kernel: 2}

# The first layer takes the first field. Shapes are those of one example, channels last.
layers:
  - {type: rescale, scale: 0.0078, offset: -0.5}
  - {type: stage, channels: 16}                  # 14 x 14 x 16
  - {type: stage, channels: 32}                  # 7 x 7 x 32
  - flatten
  - {type: dense, units: 128, activation: relu}
  - {type: dropout, rate: 0.1}
  - {type: dense, units: 10}                     # a logit for each class

losses: [{type: cross_entropy, target: label}]
metrics: [accuracy]

train:
  batch_size: 128  # over all ranks, so their number does not change the result
  epochs: 3
  optimizer: {type: adamw, lr: 4e-3}
  schedule: {type: cosine, warmup_steps: 50}
