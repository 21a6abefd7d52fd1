data:
  train: {x: 'data.h5:/x', y: 'data.h5:/y'}
  validation: {x: 'data.h5:/x', y: 'data.h5:/y'}
blocks:
  s:
    layers:
    - {type: dense, units: 5, activation: tanh}
    - {name: h, type: dense, units: 1}
    - {formula: 'input + 0.3 * roll(grad(h, input), 2, 0)'}
layers:
- {type: rollout, block: s, steps: 6}
losses:
- {type: mse, target: y}
train:
  batch_size: 10
  steps: 4
  shuffle: false
  log_every: 1
  optimizer: {type: sgd, lr: 0.05}
