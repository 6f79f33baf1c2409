# The embeddings' weights α: Eq. 5 against other density estimators (Figure 8), equal weights, and `balanced`.
extends: cifar100.yaml
base:
  method: er_ace
  embeddings: [model, simclr]
grid:
  selector: [random, probcover, maxherding]
  selector.alpha: [density, knn_density, density_mean, uniform, balanced]
