# Naive against the samplers and the distillation losses, on 40 classes of CIFAR-100 with a narrow network.
# It pretrains on 20 classes, keeps them in memory, and streams the other 20. docs/results.md has what it gave.
base:
  data: {name: cifar100, classes: 40, pretrain_classes: 20, episodes: 20}
  model: {name: resnet18, width: 8, stem_stride: 2}
  train: {batch_size: 64, lr: 0.1, precision: fp32}
  budget: {iterations: 48, pretrain_iterations: 3000}
grid:
  data.stream: [class, data]
  sampler:
    - uniform
    - class_balanced
    - recency
    - fifo
    - max_loss
    - uncertainty
    - {name: max_loss, within_classes: true}
    - {name: uncertainty, within_classes: true}
    - kmeans
  distillation: [none]
  seed: &seeds [0, 1, 2]
include:
  - {data.stream: class, distillation: bce, seed: *seeds}
  - {data.stream: class, distillation: cross_entropy, seed: *seeds}
  - {data.stream: class, distillation: cosine, seed: *seeds}
  - {data.stream: class, distillation: mse, seed: *seeds}
  - {data.stream: data, distillation: bce, seed: *seeds}
  - {data.stream: data, distillation: cross_entropy, seed: *seeds}
  - {data.stream: data, distillation: cosine, seed: *seeds}
  - {data.stream: data, distillation: mse, seed: *seeds}
