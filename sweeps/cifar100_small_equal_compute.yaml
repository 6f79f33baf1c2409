# Is SimCLR worth its cost? Arms without it get that cost as extra training, at the size of cifar100_small.yaml.
extends: cifar100_small.yaml
base:
  equal_compute: simclr
grid:
  selector: [random, probcover, maxherding]
  embeddings: [[model], [model, simclr]]
exclude: []
include: []
