# Embeds Fashion-MNIST's images so that each lies nearer to one of its own class than to another.
#
#     examples/get-data triplets && lockstep train examples/triplet.yaml

data:
  train:
    image: data/triplets.h5:/train/images
    same:  data/triplets.h5:/train/same
    other: data/triplets.h5:/train/other
  validation:
    image: data/triplets.h5:/test/images
    same:  data/triplets.h5:/test/same
    other: data/triplets.h5:/test/other

blocks:
  encoder:
    layers:
      - {type: rescale, scale: 0.004}
      - {type: conv2d, channels: 16, kernel: 4, stride: 2, padding: 1, activation: relu}
      - {type: conv2d, channels: 32, kernel: 3, padding: same, activation: relu}
      - {type: max_pool2d, kernel: 2}
      - flatten
      - {type: dense, units: 16}
      - l2_normalize

layers:
  # One encoder, used three times.
  - {name: embedding, type: encoder, input: image}
  - {name: positive, type: encoder, input: same, share: embedding}
  - {name: negative, type: encoder, input: other, share: embedding}
  - {name: near, type: l2_distance, inputs: [embedding, positive]}
  - {name: far, type: l2_distance, inputs: [embedding, negative]}
  - {name: lead, type: subtract, inputs: [far, near]}
  - {name: shortfall, type: rescale, scale: -1, offset: 0.5, activation: relu}  # from a lead of 0.5
  - {type: identity, input: embedding}  # the output, so `predict` needs only the image

losses: [{type: mean, input: shortfall}]
metrics: [{type: accuracy, input: lead, target: 1}]  # the share of leads above 0

train:
  batch_size: 64
  epochs: 5
  optimizer: {type: adamw, lr: 3e-3}
  schedule: {type: linear, warmup_steps: 100}
