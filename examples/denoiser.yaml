# A convolutional autoencoder that takes the noise out of Fashion-MNIST's images.
#
#     examples/get-data noisy && lockstep train examples/denoiser.yaml

data:
  train:      {image: "data/noisy.h5:/train/clean", clean: "data/noisy.h5:/train/clean"}
  validation: {image: "data/noisy.h5:/test/noisy",  clean: "data/noisy.h5:/test/clean"}

blocks:
  conv:
    args: {channels: 32}
    layers: [{type: conv2d, channels: $channels, kernel: 3, padding: same, activation: relu}]
  autoencoder:
    layers:
      - {type: conv2d, channels: 32, kernel: 4, stride: 2, padding: 1, activation: relu}  # 14 x 14
      - {type: conv, repeat: 3}
      - {type: conv_transpose2d, channels: 1, kernel: 4, stride: 2, padding: 1}           # 28 x 28

layers:
  - {type: gaussian_noise, std: 64}  # new noise at each step, and none outside training
  - {type: clamp, min: 0, max: 255}
  - {type: rescale, scale: 0.01, offset: -1}
  - autoencoder
  - {type: rescale, scale: 100, offset: 100}  # grey levels again

losses: [{type: mse, target: clean}]
metrics: [rmse]

train:
  batch_size: 32
  epochs: 4
  optimizer: {type: adam, lr: 3e-3}
  schedule: {type: linear, warmup_steps: 100}
