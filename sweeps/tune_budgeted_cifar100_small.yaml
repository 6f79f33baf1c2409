# Chooses the learning rate of budgeted_cifar100_small.yaml, for naive, on held-out training images.
extends: budgeted_cifar100_small.yaml
base:
  data.validation: 0.1
  sampler: uniform
grid:
  train.lr: [0.01, 0.03, 0.1]
  seed: [1000]
include: []
