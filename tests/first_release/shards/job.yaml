# Lockstep 0.1.0 sorted these shards as 1, 10, 2, and gave the transposed convolution 5 x 5 outputs.
data:
  train: {x: "/proc/self/cwd/part*.h5:/x", y: "/proc/self/cwd/part*.h5:/y"}
  validation: 0.25
layers:
  - standardize
  - {type: conv_transpose2d, channels: 1, kernel: 3, stride: 2, padding: same}
losses: [{type: mse, target: y}]
metrics: [mae]
train: {batch_size: 4, epochs: 3, seed: 5, dtype: f64, optimizer: {type: adam, lr: 0.05}}
