# Other δ, σ and α rules, and a frozen DINOv2 in SimCLR's place, at the size of cifar100_small.yaml.
# After that sweep, in the same output folder, it trains no SimCLR and takes 20 minutes on two cores.
extends: cifar100_small.yaml
base:
  embeddings.dinov2.image_size: 112
grid:
  selector:
    - random
    - probcover
    - {name: probcover, delta_scale: 0.5}
    - {name: probcover, delta_scale: 2}
    - {name: probcover, delta_k: 1}
    - {name: probcover, alpha: balanced}
    - maxherding
    - {name: maxherding, sigma: 1}
    - {name: maxherding, sigma: knn}
    - {name: maxherding, sigma: class}
    - {name: maxherding, alpha: balanced}
    - {name: maxherding, alpha: uniform}
    - {name: maxherding, alpha: knn_density}
  embeddings: [[model, simclr]]
exclude: []
include:
  - {method: er_ace, buffer_size: 40, selector: probcover, embeddings: [model], seed: &seeds [0, 1, 2, 3, 4]}
  - {method: er_ace, buffer_size: 40, selector: maxherding, embeddings: [model], seed: *seeds}
  - {method: er_ace, buffer_size: 40, selector: probcover, embeddings: [model, dinov2], seed: *seeds}
  - {method: er_ace, buffer_size: 40, selector: maxherding, embeddings: [model, dinov2], seed: *seeds}
