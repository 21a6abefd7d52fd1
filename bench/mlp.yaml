data:
  train: {image: "fashion.h5:/train/images", label: "fashion.h5:/train/labels"}
layers:
  - {type: rescale, scale: 0.00392156862745098}
  - flatten
  - {type: dense, units: 1024, activation: relu, repeat: 2}
  - {type: dense, units: 10}
losses: [{type: cross_entropy, target: label}]
train: {batch_size: 128, epochs: 2, optimizer: {type: adamw, lr: 0.001}}
