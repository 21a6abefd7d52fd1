# A physics-informed network. It solves the steady Navier-Stokes equations for the wake behind a grid
# (Kovasznay's flow, at a Reynolds number of 40), and is told the velocity only on the boundary.
#
#     examples/get-data wake && lockstep train examples/pinn.yaml
#     lockstep train examples/pinn.yaml --out runs/pinn-lbfgs --init runs/pinn/latest.h5 \
#         --set train.optimizer=lbfgs --set train.steps=3000

data:
  train:  # the velocity is NaN at the inner points
    point: {source: "data/wake.h5:/train", columns: [x, y]}
    given: {source: "data/wake.h5:/train", columns: [u, v]}
  validation:  # a grid, with the exact solution
    point: {source: "data/wake.h5:/grid", columns: [x, y]}
    given: {source: "data/wake.h5:/grid", columns: [u, v]}

layers:
  - {type: dense, units: 24, activation: tanh, repeat: 3, input: point}
  - {name: flow, type: dense, units: 3}  # u, v and the pressure
  - name: momentum
    formula: |
      du = grad(flow[0], point)
      dv = grad(flow[1], point)
      advection = stack([du @ flow[:2], dv @ flow[:2]])
      u_laplacian = grad(du[0], point)[0] + grad(du[1], point)[1]
      v_laplacian = grad(dv[0], point)[0] + grad(dv[1], point)[1]
      advection + grad(flow[2], point) - stack([u_laplacian, v_laplacian]) / 40
  - {name: divergence, formula: "grad(flow[0], point)[0] + grad(flow[1], point)[1]"}
  - {name: velocity, formula: "flow[:2]"}

losses:
  - {name: boundary, type: mse, input: velocity, target: given, ignore_nan: true}
  - {name: momentum, type: mse, input: momentum, target: 0}
  - {name: mass, type: mse, input: divergence, target: 0}
metrics: [rmse]

train:
  batch_size: 1200  # all points, as L-BFGS needs
  steps: 1000
  dtype: f64
  optimizer: {type: adam, lr: 0.01}
  log_every: 100
  validate_every: 500
