# Shuffled class orders on TinyImageNet (Tables 13-16, c and d).
extends: class_order.yaml
base:
  data: tinyimagenet
grid:
  buffer_size: [200, 400, 600, 1000, 2000, 4000, 6000]
