# Shuffled class orders on CIFAR-100 (Tables 13-16, a and b; Figures 10 and 11).
# The paper does not name its generator, so seeds 35 and 42 give other orders here than there.
extends: cifar100.yaml
grid:
  data.class_order: [35, 42]
  method: [er_ace, er]
  selector: [random, probcover, maxherding]
