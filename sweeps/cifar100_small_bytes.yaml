# Compressed exemplars against MERS in the same bytes, at the scale of cifar100_small: about an hour on two cores.
# The recipe was chosen on classes 0 to 19, so this runs on 20 to 39. docs/memory.md has what it gave.
base:
  data:
    name: cifar100
    class_order: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39]
    episodes: 4
    train_per_class: 250
  model: {name: resnet18, width: 8, stem_stride: 2}
  train: {epochs: 10, batch_size: 32, lr: 0.02, lr_step: 7, precision: fp32}
  ssl: {epochs: 40, batch_size: 128}
grid:
  method: [er_ace, er]
  buffer_bytes: [122880, 614400]   # 40 and 200 raw images
  selector: [random, probcover, mers]
  recipe: [none, compact]          # with `random`, the recipe is compression alone
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
include:
  - {method: er, train.lr: 0.1}
exclude:
  - {selector: mers, recipe: compact}
  - {method: er, buffer_bytes: 614400}
  - {selector: probcover, recipe: none, method: er}
  - {selector: probcover, recipe: none, buffer_bytes: 614400}
