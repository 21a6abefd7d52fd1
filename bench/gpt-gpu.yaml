data:
  train:
    tokens: {source: "text.h5:/train", window: 1024}
    next: {source: "text.h5:/train", window: 1024, shift: 1}
blocks:
  decoder:
    layers:
      - layer_norm
      - {name: attn, type: attention, heads: 12, causal: true}
      - {name: mixed, type: add, inputs: [attn, input]}
      - layer_norm
      - {type: dense, units: 3072, activation: gelu_tanh}
      - {name: mlp, type: dense, units: 768}
      - {type: add, inputs: [mlp, mixed]}
layers:
  - {type: embedding, vocabulary: 50304, units: 768}
  - position_embedding
  - {name: h, type: decoder, repeat: 12}
  - layer_norm
  - {type: dense, units: 50304, bias: false}
losses: [{type: cross_entropy, target: next}]
train: {batch_size: 16, epochs: 1, dtype: bf16, optimizer: {type: adamw, lr: 0.001}}
