# The MERS paper on CIFAR-100 (Tables 1, 3-5, 9 and 10c; Figures 2a and 3):
# 3 methods × 10 selector arms × 7 buffer sizes × 5 seeds. The paper's other sweeps extend this one.
base:
  data: {name: cifar100, episodes: 10}
  model: resnet18
  # The learning rate is the method's: 0.01 for ER-ACE, and 0.1 for ER and MIR.
  train: {epochs: 100, batch_size: 10, lr_step: 66, lr_decay: 0.3, momentum: 0.9, weight_decay: 2e-4}
  ssl: {epochs: 1000, batch_size: 256}
  selector.redraw: false   # under ER-ACE, `random` keeps the images that it drew first
grid:
  method: [er_ace, er, mir]
  selector: [random, herding, teal, rainbow, probcover, maxherding]
  embeddings: [[model], [simclr], [model, simclr]]
  buffer_size: [100, 300, 500, 1000, 2000, 4000, 5000]
  seed: [0, 1, 2, 3, 4]
exclude:
  - {selector: herding, embeddings: [simclr]}
  - {selector: herding, embeddings: [model, simclr]}
  - {selector: teal, embeddings: [simclr]}
  - {selector: teal, embeddings: [model, simclr]}
