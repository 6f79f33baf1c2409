# All methods at the small scale of cifar100_small.yaml, each arm at the best of three rates on validation data.
# docs/results.md has what it gave.
extends: cifar100_small.yaml
base:
  buffer_size: 200
  embeddings: [model]
grid:
  method: [er, er_ace, er_ace_star, mir, derpp, icarl, gdumb, lwf, ewc]
  selector: [random, maxherding]
  seed: [0, 1, 2]
exclude: []
include:
  - {method: mir, train.replay_batch_size: 10}
search:
  space:
    train.lr: {choice: [0.01, 0.03, 0.1]}
  samples: 3
  algorithm: random
  scheduler: none
