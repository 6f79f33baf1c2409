# MERS against random and herding, on the 8×8 digits that ship with scikit-learn.
name: quickstart
base:
  data: {name: digits, episodes: 5}
  model: {name: resnet18, width: 8}
  train: {epochs: 5, batch_size: 16, lr: 0.02}
  ssl: {epochs: 20, batch_size: 128}
  embeddings.simclr.crop_scale: 0.6   # a smaller crop of 8×8 pixels shows no digit
  method: er_ace
grid:
  selector: [random, herding, maxherding]
  embeddings: [[model], [model, simclr]]
  buffer_size: [20]
  seed: [0, 1, 2, 3]
exclude:
  - {selector: herding, embeddings: [model, simclr]}
