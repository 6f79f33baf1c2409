# More time steps at the same 8,000 iterations in all: the supplement's Figures 13 to 16.
extends: budgeted_distillation.yaml
grid:
  data.episodes: [20, 50, 200]
include:
  - {data.episodes: 50, budget.iterations: 160}
  - {data.episodes: 200, budget.iterations: 40}
