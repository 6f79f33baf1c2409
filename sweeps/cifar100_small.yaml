# The MERS paper's questions on a tenth of CIFAR-100's training images, with a narrow network: about half an hour
# on two cores. It is not the paper's protocol. docs/results.md has what it gave.
base:
  data: {name: cifar100, classes: 20, episodes: 4, train_per_class: 250}
  model: {name: resnet18, width: 8, stem_stride: 2}
  train: {epochs: 10, batch_size: 32, lr: 0.02, lr_step: 7, precision: fp32}
  ssl: {epochs: 40, batch_size: 128}
grid:
  method: [er_ace]
  buffer_size: [40]   # 2 images a class
  selector: [random, {name: random, redraw: false}, herding, teal, rainbow, probcover, maxherding]
  embeddings: [[model], [simclr], [model, simclr]]
  seed: [0, 1, 2, 3, 4]
exclude:
  - {selector: herding, embeddings: [simclr]}
  - {selector: herding, embeddings: [model, simclr]}
  - {selector: teal, embeddings: [simclr]}
  - {selector: teal, embeddings: [model, simclr]}
include:   # random and MERS at a larger buffer, and under ER and MIR at the paper's rate for them
  - {method: er_ace, buffer_size: 200, selector: random, seed: &seeds [0, 1, 2, 3, 4]}
  - {method: er_ace, buffer_size: 200, selector: maxherding, embeddings: [model, simclr], seed: *seeds}
  - {method: er, train.lr: 0.1, buffer_size: 40, selector: random, seed: *seeds}
  - {method: er, train.lr: 0.1, buffer_size: 40, selector: maxherding, embeddings: [model, simclr], seed: *seeds}
  # MIR replays 10 of its 50 candidates, as in the paper. With 32 it would have little to choose.
  - {method: mir, train: &mir {lr: 0.1, replay_batch_size: 10}, buffer_size: 40, selector: random, seed: *seeds}
  - {method: mir, train: *mir, buffer_size: 40, selector: maxherding, embeddings: [model, simclr], seed: *seeds}
