# A variational autoencoder of Fashion-MNIST. Its layer `sample` makes up new images.
#
#     examples/get-data fashion && lockstep train examples/vae.yaml

data:
  train:      {image: "data/fashion.h5:/train/images"}
  validation: {image: "data/fashion.h5:/test/images"}

blocks:
  decoder:
    layers:
      - {type: dense, units: 400, activation: silu, repeat: 2}
      - {type: dense, units: 784}
      - {formula: "reshape(_, [28, 28])"}

layers:
  - {name: pixels, formula: "image / 255"}
  - {type: flatten, input: pixels}
  - {name: encoder, type: dense, units: 400, activation: silu, repeat: 2}
  - {name: mu, type: dense, units: 16, input: encoder}
  - {name: log_var, type: dense, units: 16, input: encoder}
  - {name: kl, formula: "sum(mu ** 2 + exp(log_var) - log_var - 1) / 2"}
  - {name: code, formula: "mu + exp(log_var / 2) * normal(mu.shape)"}
  - {name: logits, type: decoder}
  - {name: error, formula: "sum(softplus(logits) - pixels * logits)"}  # the cross-entropy

  - {name: prior, formula: "normal([16])"}
  - {name: sample, type: decoder, share: logits, activation: sigmoid}
  - {name: reconstruction, formula: "sigmoid(logits)"}

losses:  # their sum is the negative evidence lower bound, in nats for an image
  - {name: error, type: mean, input: error}
  - {name: kl, type: mean, input: kl}

train:
  batch_size: 128
  epochs: 10
  optimizer: {type: adam, lr: 2e-3}
  schedule: {type: linear, warmup_steps: 100}
