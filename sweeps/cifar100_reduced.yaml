# A fifth of CIFAR-100 with a narrow network: under an hour on two cores. It is not the paper's protocol.
base:
  data: {name: cifar100, classes: 20, episodes: 4}
  model: {name: resnet18, width: 16, stem_stride: 2}
  train: {epochs: 12, batch_size: 32, lr: 0.02, lr_step: 8}
  ssl: {epochs: 40, batch_size: 128}
  method: er_ace
  buffer_size: 40
grid:
  selector: [random, herding, maxherding, probcover]
  embeddings: [[model], [model, simclr]]
  seed: [0, 1, 2]
exclude:
  - {selector: herding, embeddings: [model, simclr]}
