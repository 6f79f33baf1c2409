# The twin of cifar100_small_bytes at the MERS paper's protocol, in the bytes of 100, 300 and 1,000 raw images.
extends: cifar100.yaml
base:
  embeddings: [model]
grid:
  buffer_bytes: [307200, 921600, 3072000]
  selector: [random, probcover, mers]
  recipe: [none, compact]   # with `random`, the recipe is compression alone
exclude:
  - {selector: mers, recipe: compact}
