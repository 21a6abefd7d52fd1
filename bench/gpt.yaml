data:
  train:
    tokens: {source: "text.h5:/train", window: 128}
    next: {source: "text.h5:/train", window: 128, shift: 1}
blocks:
  decoder:
    layers:
      - layer_norm
      - {name: attn, type: attention, heads: 6, causal: true}
      - {name: mixed, type: add, inputs: [attn, input]}
      - layer_norm
      - {type: dense, units: 768, activation: gelu_tanh}
      - {name: mlp, type: dense, units: 192}
      - {type: add, inputs: [mlp, mixed]}
layers:
  - {type: embedding, vocabulary: 128, units: 192}
  - position_embedding
  - {name: h, type: decoder, repeat: 4}
  - layer_norm
  - {type: dense, units: 128, bias: false}
losses: [{type: cross_entropy, target: next}]
train: {batch_size: 16, epochs: 1, optimizer: {type: adamw, lr: 0.001}}
