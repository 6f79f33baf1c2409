# MaxHerding's bandwidth σ: the paper's three rules (Figure 7), and the median within the class.
extends: cifar100.yaml
base:
  method: er_ace
  embeddings: [model, simclr]
grid:
  selector: [random, maxherding]
  selector.sigma: [episode, 1, knn, class]
