# Three ways to spend the same compute, on the 8×8 digits: plain replay, a costly sampler, and distillation.
base:
  data: {name: digits, stream: class, episodes: 5}
  model: {name: resnet18, width: 8}
  train: {batch_size: 32, lr: 0.05}
grid:
  budget.iterations: [12, 48]
  sampler: [uniform, max_loss]
  distillation: [none, mse]
  seed: [0, 1, 2]
exclude:
  - {sampler: max_loss, distillation: mse}
