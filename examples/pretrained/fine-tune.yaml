# A new head for Fashion-MNIST on the frozen base of timm/resnet18.a1_in1k.
# docs/pretrained.md has the commands and the result.

data:
  train:
    image: {source: "../data/fashion.h5:/train/images", rows: ":4000"}
    label: {source: "../data/fashion.h5:/train/labels", rows: ":4000"}
  validation:
    image: ../data/fashion.h5:/test/images
    label: ../data/fashion.h5:/test/labels

blocks:
  basic:
    args: {channels: 64}
    layers:
      - {name: conv1, type: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn1, type: batch_norm, activation: relu}
      - {name: conv2, type: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn2, type: batch_norm}
      - {type: add, inputs: [bn2, input], activation: relu}
  halving:
    args: {channels: 128}
    layers:
      - {name: conv1, type: conv2d, channels: $channels, kernel: 3, stride: 2, padding: 1, bias: false}
      - {name: bn1, type: batch_norm, activation: relu}
      - {name: conv2, type: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn2, type: batch_norm}
      - {name: downsample.0, type: conv2d, input: input, channels: $channels, kernel: 1, stride: 2, bias: false}
      - {name: downsample.1, type: batch_norm}
      - {type: add, inputs: [bn2, downsample.1], activation: relu}

layers:
  # Small grey images become larger colour images, scaled as ImageNet's were.
  - {name: grey, type: reshape, shape: [28, 28, 1]}
  - {type: merge, inputs: [grey, grey, grey]}
  - {type: rescale, scale: 0.003921569, offset: [-0.485, -0.456, -0.406]}
  - {type: rescale, scale: [4.366812, 4.464286, 4.444444]}
  - {type: upsample, factor: 3}

  # A frozen layer has no gradients, and a frozen batch_norm keeps its statistics.
  - {name: conv1, type: conv2d, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false, frozen: true}
  - {name: bn1, type: batch_norm, activation: relu, frozen: true}
  - {type: max_pool2d, kernel: 3, stride: 2, padding: 1}
  - {name: layer1, type: basic, channels: 64, repeat: 2, frozen: true}
  - {name: layer2.0, type: halving, channels: 128, frozen: true}
  - {name: layer2.1, type: basic, channels: 128, frozen: true}
  - {name: layer3.0, type: halving, channels: 256, frozen: true}
  - {name: layer3.1, type: basic, channels: 256, frozen: true}
  - {name: layer4.0, type: halving, channels: 512, frozen: true}
  - {name: layer4.1, type: basic, channels: 512, frozen: true}
  - {name: features, type: global_pool}

  - {name: fc, type: dense, units: 10, reinit: true}  # not the file's, which has 1000 classes

losses: [{type: cross_entropy, target: label}]
metrics: [accuracy]

train:
  batch_size: 32
  epochs: 2
  optimizer: {type: adamw, lr: 3e-2}
  schedule: {type: cosine, warmup_steps: 20}
  validate_every: 1000  # only at the end, as the test images outnumber these
