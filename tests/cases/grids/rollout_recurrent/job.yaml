data:
  train: {x: 'data.h5:/x', f: 'data.h5:/f', y: 'data.h5:/y'}
  validation: {x: 'data.h5:/x', f: 'data.h5:/f', y: 'data.h5:/y'}
blocks:
  step:
    inputs: [state, forcing]
    layers:
    - type: merge
      inputs: [state, forcing]
    - {type: gru, units: 3, bidirectional: true}
    - {type: dense, units: 4}
    - batch_norm
layers:
- type: rollout
  block: step
  steps: 6
  inputs: [x]
  per_step: [f]
losses:
- {type: mse, target: y}
train:
  batch_size: 10
  steps: 4
  shuffle: false
  log_every: 1
  optimizer: {type: sgd, lr: 0.05}
