# ProbCover's radius δ, for each embedding alone and for both (Figures 6 and 9).
# The values around the paper's rule are ours: its text does not list those that it tried.
extends: cifar100.yaml
base:
  method: er_ace
grid:
  selector:
    - random
    - probcover
    - {name: probcover, delta_scale: 0.5}
    - {name: probcover, delta_scale: 2}
    - {name: probcover, delta_k: 1}
    - {name: probcover, delta_k: 10}
    - {name: probcover, delta: 0.05}
    - {name: probcover, delta: 0.2}
