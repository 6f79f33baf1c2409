# The best δ, σ, α and learning rate at the paper's protocol, for two small buffers, with baselines tuned as hard.
extends: cifar100.yaml
base:
  method: er_ace
grid:
  selector: [random, herding, probcover, maxherding]
  embeddings: [[model], [model, simclr]]
  buffer_size: [100, 500]
exclude:
  - {selector: herding, embeddings: [model, simclr]}
search:
  space:
    train.lr: {loguniform: [0.003, 0.3]}
    selector.delta_scale: {loguniform: [0.25, 4]}
    selector.sigma_scale: {loguniform: [0.25, 4]}
    selector.alpha: {choice: [density, uniform, balanced]}
  samples: 32
  metric: faa
  algorithm: optuna
  scheduler: asha
