# A search over ten short episodes of CIFAR-100: a few minutes on two cores. Random search draws the same
# points with and without ASHA, so `--set search.scheduler=none` shows what ASHA passed over.
base:
  data: {name: cifar100, classes: 20, episodes: 10, train_per_class: 200}
  model: {name: resnet18, width: 16, stem_stride: 2}
  train: {epochs: 4, batch_size: 32}
  method: er_ace
  selector: maxherding
  buffer_size: 40
grid:
  seed: [0, 1, 2]
search:
  space:
    train.lr: {loguniform: [0.003, 0.3]}
    selector.sigma_scale: {loguniform: [0.25, 4]}
  samples: 20
  algorithm: random
