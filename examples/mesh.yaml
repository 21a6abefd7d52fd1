# A graph network that steps waves forward on any triangular mesh. It trains on rollouts of 3 steps,
# and predicts 30.
#
#     examples/get-data waves && lockstep train examples/mesh.yaml

data:
  train:
    now:   {source: "data/waves.h5:/train/states", window_axis: 0, window: 1, stride: 1}
    next:  {source: "data/waves.h5:/train/states", window_axis: 0, window: 3, stride: 1, shift: 1}
    nodes: "data/waves.h5:/train/nodes"  # [nodes, 2]: x and y
    edges: "data/waves.h5:/train/edges"  # [edges, 2]: sender and receiver
  validation:
    now:   {source: "data/waves.h5:/test/states", window_axis: 0, window: 1, stride: 1}
    next:  {source: "data/waves.h5:/test/states", window_axis: 0, window: 3, stride: 1, shift: 1}
    nodes: "data/waves.h5:/test/nodes"
    edges: "data/waves.h5:/test/edges"

blocks:
  mlp:
    args: {units: 16}
    layers: [{type: dense, units: 32, activation: silu}, {type: dense, units: $units}]
  messages:
    layers:
      - formula: weights * (take(input, edges[:, 0]) - take(input, edges[:, 1]))
      - formula: concatenate([input, scatter(_, edges[:, 1], input.shape[0])], axis=-1)
      - mlp
      - formula: input + _
  step:
    layers:
      - {type: dense, units: 16}
      - {type: messages, repeat: 2}
      - {type: dense, units: 2}
      - formula: input + 0.2 * _

layers:
  # An edge's weights follow from its own vector, and from those of the others at its two ends.
  - {name: offsets, formula: "take(nodes, edges[:, 0]) - take(nodes, edges[:, 1])"}
  - mlp
  - formula: |
      around = scatter(_, edges[:, 1], nodes.shape[0])
      concatenate([offsets, take(around, edges[:, 0]), take(around, edges[:, 1])], axis=-1)
  - {name: weights, type: mlp}
  - {name: start, formula: "now[0]"}
  - {name: short, type: rollout, block: step, steps: 3}
  - {name: long, type: rollout, block: step, steps: 30, input: start, share: short}

losses: [{type: mse, input: short, target: next}]
metrics: [rmse]

train:
  batch_size: 8
  epochs: 5
  optimizer: {type: adam, lr: 5e-3}
  schedule: {type: cosine, warmup_steps: 100}
