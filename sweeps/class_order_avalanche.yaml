# Tables 13-16 (a and b) in the class orders that Avalanche draws for the seeds 35 and 42.
# TEAL's code uses these, and MERS very likely builds on it.
extends: class_order.yaml
grid:
  data.class_order: [{avalanche: 35}, {avalanche: 42}]
