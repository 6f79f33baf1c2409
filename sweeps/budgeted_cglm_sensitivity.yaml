# Time steps and budgets on CGLM: the supplement's Figures 17, 18, 23 and 24.
extends: budgeted_cglm.yaml
grid:
  distillation: [none, bce, cross_entropy, cosine, mse]
  data.episodes: [20, 50, 200]
  budget.iterations: [10, 40, 100, 400]
include: []
exclude:   # 50 and 200 time steps get the same 2,000 iterations in all
  - {data.episodes: 20, budget.iterations: 10}
  - {data.episodes: 50, budget.iterations: 10}
  - {data.episodes: 50, budget.iterations: 100}
  - {data.episodes: 50, budget.iterations: 400}
  - {data.episodes: 200, budget.iterations: 40}
  - {data.episodes: 200, budget.iterations: 100}
  - {data.episodes: 200, budget.iterations: 400}
