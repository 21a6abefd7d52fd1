data:
  train: {x: 'data.h5:/x', n: 'data.h5:/n', holes: 'data.h5:/holes', y: 'data.h5:/y'}
  validation: {x: 'data.h5:/x', n: 'data.h5:/n', holes: 'data.h5:/holes', y: 'data.h5:/y'}
layers:
- type: mask
  inputs: [x, n]
- {type: lstm, units: 3, bidirectional: true}
- {name: a, type: final_state}
- type: mask
  inputs: [x, holes]
- {type: gru, units: 2, bidirectional: true}
- {name: b, type: final_state}
- {type: rnn, units: 2, bidirectional: true, input: x}
- {name: c, type: final_state}
- {type: gru, units: 2, input: '0'}
- {name: d, type: final_state}
- type: merge
  inputs: [a, b, c, d]
losses:
- {type: mse, target: y}
train:
  batch_size: 10
  steps: 4
  shuffle: false
  log_every: 1
  optimizer: {type: sgd, lr: 0.05}
