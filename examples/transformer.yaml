# A transformer that predicts the next character of English sayings. library/sample.c writes with it.
#
#     examples/get-data fortunes && lockstep train examples/transformer.yaml

data:
  train:
    text: {source: "data/fortunes.h5:/train", window: 64}
    next: {source: "data/fortunes.h5:/train", window: 64, shift: 1}
  validation:
    text: {source: "data/fortunes.h5:/test", window: 64}
    next: {source: "data/fortunes.h5:/test", window: 64, shift: 1}

blocks:
  decoder:
    layers:
      - layer_norm
      - {name: attention, type: attention, heads: 4, causal: true}
      - {name: attended, type: add, inputs: [attention, input]}
      - layer_norm
      - {type: dense, units: 384, activation: gelu_tanh}
      - {name: mlp, type: dense, units: 96}
      - {type: add, inputs: [mlp, attended]}

layers:
  - {type: embedding, vocabulary: 128, units: 96, init: {type: normal, std: 0.1}}
  - {type: position_embedding, init: {type: normal, std: 0.1}}
  - {type: decoder, repeat: 3}
  - layer_norm
  - {type: dense, units: 128}  # at each position, a logit for each character

losses: [{type: cross_entropy, target: next}]
metrics: [perplexity]

train:
  batch_size: 16
  epochs: 4
  optimizer: {type: adamw, lr: 4e-3, betas: [0.9, 0.99], weight_decay: 0.1, decay_vectors: false}
  schedule: {type: linear, warmup_steps: 200}
  clip_norm: 1
