# Tune the learning rate for random and MaxHerding alike, and MaxHerding's σ too, on digits.
base:
  data: {name: digits, episodes: 5}
  model: {name: resnet18, width: 8}
  train: {epochs: 5, batch_size: 16}
  method: er_ace
  buffer_size: 20
grid:
  selector: [random, maxherding]
  seed: [0, 1, 2]
search:
  space:
    train.lr: {loguniform: [0.003, 0.3]}
    selector.sigma_scale: {uniform: [0.25, 4]}
  samples: 16
