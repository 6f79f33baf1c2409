# Which digit should the buffer keep of each class: a random one, or the one that best covers its class?
base:
  data: {name: digits, episodes: 5}
  model: {name: resnet18, width: 8}
  train: {epochs: 3, batch_size: 32, lr: 0.02, precision: fp32}
  method: icarl
  buffer_size: 10
grid:
  selector: [random, maxherding]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
