# Predicts the measured mass excess of a nucleus, in MeV, from the terms of the liquid-drop formula.
#
#     examples/get-data nuclei && lockstep train examples/surrogate.yaml

data:
  train:
    terms:
      source: data/nuclei.h5:/nuclei
      columns: [protons, neutrons, surface, coulomb, asymmetry, pairing]
    mass_excess: {source: "data/nuclei.h5:/nuclei", columns: [mass_excess]}
  validation: 0.2

layers:
  # The network sees numbers near 1. The means and deviations are kept in the checkpoint.
  - {name: truth, type: standardize, input: mass_excess}
  - {type: standardize, input: terms}
  - {type: dense, units: 64, activation: gelu, repeat: 3}
  - {name: guess, type: dense, units: 1}
  - {name: MeV, type: unstandardize, of: truth}  # so `predict` needs only the terms

losses: [{type: mse, input: guess, target: truth}]
metrics: [{type: rmse, input: MeV, target: mass_excess}]

train:
  batch_size: 64
  steps: 100000
  optimizer: {type: adam, lr: 3e-3}
  schedule: {type: linear, warmup_steps: 500}
  log_every: 1000
  validate_every: 10000
