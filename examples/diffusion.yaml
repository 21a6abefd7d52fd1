# A small diffusion model of Fashion-MNIST. Its output is a new image, made from noise in 40 steps.
#
#     examples/get-data fashion && lockstep train examples/diffusion.yaml
#
# An angle mixes an image with noise, from all image at 0 to all noise at pi / 2. The network learns
# the velocity, which is the mixture's derivative by that angle.

data:
  train:      {image: "data/fashion.h5:/train/images"}
  validation: {image: {source: "data/fashion.h5:/test/images", rows: ":2000"}}

blocks:
  residual:
    inputs: [h, time]
    args: {channels: 32}
    layers:
      - {name: film, type: dense, units: $channels, input: time}
      - {type: conv2d, channels: $channels, kernel: 3, padding: same, input: h}
      - {type: group_norm, groups: 8}
      - {formula: "silu(_ + film)"}
      - {type: conv2d, channels: $channels, kernel: 3, padding: same, init: {type: normal, std: 0.01}}
      - {formula: "h + _"}
  unet:
    inputs: [z, angle]
    layers:
      - {formula: "a = angle * 2 ** arange(6); concatenate([sin(a), cos(a)])"}
      - {name: time, type: dense, units: 64, activation: silu}
      - {name: stem, type: conv2d, channels: 32, kernel: 4, stride: 2, padding: 1, input: z}
      - {name: fine, type: residual, inputs: [stem, time]}
      - {name: down, type: conv2d, channels: 64, kernel: 2, stride: 2}  # from 14 x 14 to 7 x 7
      - {type: residual, channels: 64, inputs: [down, time], repeat: 2}
      - {type: conv_transpose2d, channels: 32, kernel: 2, stride: 2}
      - {name: up, formula: "_ + fine"}
      - {type: residual, inputs: [up, time]}
      - {type: conv_transpose2d, channels: 1, kernel: 4, stride: 2, padding: 1}
  denoise:  # from the first of two angles to the second
    inputs: [z, angles]
    layers:
      - {name: now, formula: "angles[0]"}
      - {type: unet, inputs: [z, now], share: network}
      - formula: |
          t, s = angles
          x = clip(cos(t) * z - sin(t) * _, -1, 1)
          noise = (z - cos(t) * x) / sin(t)
          kept = sin(s) * cos(t) / (cos(s) * sin(t))
          cos(s) * x + sin(s) * (kept * noise + sqrt(1 - kept ** 2) * normal(z.shape))

layers:
  - {name: x, formula: "image[..., None] / 127.5 - 1"}
  - {name: noise, formula: "normal(x.shape)"}
  - {name: angle, formula: "pi / 2 * uniform()"}
  - {name: velocity, formula: "cos(angle) * noise - sin(angle) * x"}
  - {name: mixture, formula: "cos(angle) * x + sin(angle) * noise"}
  - {name: network, type: unet, inputs: [mixture, angle]}

  - {name: schedule, formula: "a = linspace(pi / 2, 0, 41); stack([a[:-1], a[1:]], 1)"}
  - {name: start, formula: "normal([28, 28, 1])"}
  - {name: steps, type: rollout, block: denoise, steps: 40, per_step: schedule}
  - {formula: "127.5 * (steps[-1, ..., 0] + 1)"}

losses: [{type: mse, input: network, target: velocity}]

train:
  batch_size: 32
  steps: 2000
  optimizer: {type: adam, lr: 3e-3}
  schedule: {type: linear, warmup_steps: 100}
