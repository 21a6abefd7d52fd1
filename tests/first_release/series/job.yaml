# Lockstep 0.1.0 overlooked `rows` when it left a gap before the held-out windows.
data:
  train:
    x: {source: "/proc/self/cwd/series.h5:/u", rows: ":-5", window: 3, stride: 1}
    y: {source: "/proc/self/cwd/series.h5:/u", rows: "5:", window: 3, stride: 1}
  validation: 0.2
layers: [{type: dense, units: 2}]
losses: [{type: mse, target: y}]
train:
  batch_size: 8
  epochs: 3
  dtype: f64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  early_stopping: {patience: 5}
