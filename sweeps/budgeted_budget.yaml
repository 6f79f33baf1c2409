# Smaller and larger budgets: the supplement's Figures 19 to 22, and 27.
extends: budgeted_distillation.yaml
grid:
  budget.iterations: [100, 400, 800, 1200]
