# A Fourier neural operator that takes a two-dimensional flow two seconds ahead, on any grid.
#
#     examples/get-data vortices && lockstep train examples/fourier.yaml

data:
  train:      {start: "data/vortices.h5:/train/start", end: "data/vortices.h5:/train/end"}
  validation: {start: "data/vortices.h5:/test/start",  end: "data/vortices.h5:/test/end"}

blocks:
  fourier:
    layers:
      - {name: spectral, type: spectral_conv2d, channels: 16, modes: 8, bias: false}
      - {name: local, type: dense, units: 16, input: input}
      - {type: add, inputs: [spectral, local], activation: gelu}

layers:
  - {type: dense, units: 16}
  - {type: fourier, repeat: 4}
  - {type: dense, units: 32, activation: gelu}
  - {type: dense, units: 1}

losses: [{type: relative_l2, target: end}]

train:
  batch_size: 16
  epochs: 60
  optimizer: {type: adamw, lr: 1e-2, weight_decay: 0.1}
  schedule: {type: cosine, warmup_steps: 100}
