# ResNet-18, under the names of timm/resnet18.a1_in1k. docs/pretrained.md has the commands.

data:
  train: &photos
    image: ../../runs/pretrained/photos.h5:/photos/images  # [height, width, 3] bytes
    label: ../../runs/pretrained/photos.h5:/photos/labels
  validation: *photos  # what predict reads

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
  # (byte / 255 - mean) / std, with ImageNet's mean and deviation of red, green and blue
  - {type: rescale, scale: 0.003921569, offset: [-0.485, -0.456, -0.406]}
  - {type: rescale, scale: [4.366812, 4.464286, 4.444444]}
  - {name: conv1, type: conv2d, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - {name: bn1, type: batch_norm, activation: relu}
  - {type: max_pool2d, kernel: 3, stride: 2, padding: 1}
  - {name: layer1, type: basic, channels: 64, repeat: 2}
  - {name: layer2.0, type: halving, channels: 128}
  - {name: layer2.1, type: basic, channels: 128}
  - {name: layer3.0, type: halving, channels: 256}
  - {name: layer3.1, type: basic, channels: 256}
  - {name: layer4.0, type: halving, channels: 512}
  - {name: layer4.1, type: basic, channels: 512}
  - {name: features, type: global_pool}
  - {name: fc, type: dense, units: 1000}  # a logit for each class of ImageNet

losses: [{type: cross_entropy, target: label}]
metrics: [accuracy]
train: {batch_size: 16, epochs: 1, optimizer: {type: sgd, lr: 1e-3}}
