# From a cell and its two neighbours to how much the cell changes in one step.
data:
  train:
    stencil: {shape: [3]}
    change: {shape: []}
layers:
  - {type: dense, units: 32, activation: tanh}
  - {type: dense, units: 1}
losses: [{type: mse, target: change}]
train: {steps: 3000, optimizer: {type: adam, lr: 0.01}, schedule: cosine}
