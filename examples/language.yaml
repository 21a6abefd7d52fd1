# Which of five languages is a word from? Words differ in length, so their padding is masked.
#
#     examples/get-data languages && lockstep train examples/language.yaml

data:
  train:
    word:     {source: "data/languages.h5:/words", columns: "0:16"}  # its bytes, and then zeros
    language: {source: "data/languages.h5:/words", columns: 16}
  validation: 0.1

layers:
  - {type: mask, inputs: [word, word]}  # a time step is valid where the second input is not zero
  - {type: embedding, vocabulary: 128, units: 32}
  - {type: gru, units: 64, bidirectional: true}
  - {type: global_pool, mode: max}      # over the real steps
  - {type: dense, units: 5}

losses: [{type: cross_entropy, target: language}]
metrics: [accuracy, confusion]

train:
  batch_size: 128
  epochs: 6
  optimizer: {type: adamw, lr: 1e-2, weight_decay: 0.05}
  schedule: {type: linear, warmup_steps: 100}
