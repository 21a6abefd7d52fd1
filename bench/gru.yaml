data:
  train:
    tokens: {source: "text.h5:/train", window: 64}
    next: {source: "text.h5:/train", window: 64, shift: 1}
layers:
  - {type: embedding, vocabulary: 128, units: 64}
  - {type: gru, units: 200, repeat: 2}
  - {type: dense, units: 128}
losses: [{type: cross_entropy, target: next}]
train: {batch_size: 24, epochs: 1, optimizer: {type: adamw, lr: 0.001}}
