# Compressed exemplars against MERS in the same bytes, at the scale of cifar100_small: under an hour on two cores.
# The recipe was chosen on classes 0 to 19, so this runs on 20 to 39. docs/results.md has what it gave.
base:
  data:
    name: cifar100
    class_order: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39]
    episodes: 4
    train_per_class: 250
  model: {name: resnet18, width: 8, stem_stride: 2}
  train: {epochs: 10, batch_size: 32, lr: 0.02, lr_step: 7, precision: fp32}
  ssl: {epochs: 40, batch_size: 128}
  method: er_ace
  buffer_bytes: 122880   # 40 raw images
include:
  - {selector: mers, seed: &seeds [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
  - {recipe: compact, seed: *seeds}
  # The two parts of the recipe, and neither.
  - {recipe: compact, selector: random, seed: *seeds}
  - {selector: probcover, seed: *seeds}
  - {selector: random, seed: *seeds}
  # Under ER, and in the bytes of 200 raw images.
  - {method: er, train.lr: 0.1, selector: mers, seed: *seeds}
  - {method: er, train.lr: 0.1, recipe: compact, seed: *seeds}
  - {buffer_bytes: 614400, selector: mers, seed: *seeds}
  - {buffer_bytes: 614400, recipe: compact, seed: *seeds}
