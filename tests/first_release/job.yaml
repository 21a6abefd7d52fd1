# Lockstep 0.1.0 wrote step-00000004.h5 for this job, and end.h5 after the last step. Never make them
# anew: every later version must continue the first, and arrive at the second.
data:
  train: {x: "data.h5:/x", y: "data.h5:/y"}
  validation: {x: "data.h5:/x", y: "data.h5:/y"}
layers:
  - standardize
  - {type: dense, units: 4, bias: false}
  - {type: batch_norm, activation: tanh}
  - {type: dropout, rate: 0.2}
  - {type: dense, units: 3}
losses: [{type: cross_entropy, target: y}]
metrics: [accuracy]
train: {batch_size: 8, epochs: 3, dtype: f64, optimizer: {type: adam, lr: 0.01}, schedule: cosine}
