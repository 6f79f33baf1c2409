# Raw against compressed exemplars in the same bytes, on a part of Fashion-MNIST: a few minutes on two cores.
base:
  data: {name: fashion_mnist, episodes: 5, train_per_class: 200, test_per_class: 200}
  model: {name: resnet18, width: 8, stem_stride: 2}
  train: {epochs: 3, batch_size: 32, lr: 0.02, precision: fp32}
  method: er_ace
  selector: probcover
grid:
  buffer_bytes: [8 kB, 32 kB]   # 10 and 40 raw images
  recipe: [none, compact]
  seed: [0, 1, 2, 3, 4]
