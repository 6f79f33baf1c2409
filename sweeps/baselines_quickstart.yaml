# Every method on the 8×8 digits, each at its own default learning rate, with random and with coverage selection.
# `lwf` and `ewc` have no buffer, so the selector axis does not apply to them.
base:
  data: {name: digits, episodes: 5}
  model: {name: resnet18, width: 8}
  train: {epochs: 3, batch_size: 16}
  buffer_size: 50
grid:
  method: [er, er_ace, er_ace_star, mir, derpp, icarl, gdumb, lwf, ewc]
  selector: [random, maxherding]
  seed: [0, 1, 2]
