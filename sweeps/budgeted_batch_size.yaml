# Smaller batches at CGLM's budget of 150,000 images a time step: the supplement's Figure 26.
# It does not give its learning rates, so they are chosen here on validation data.
extends: budgeted_cglm.yaml
grid:
  train.batch_size: [250, 500]
  distillation: [none, mse]
  correction: [none, ace]
include:
  - {train.batch_size: 250, budget.iterations: 600}
  - {train.batch_size: 500, budget.iterations: 300}
exclude:
  - {distillation: mse, correction: ace}
search:
  space:
    train.lr: {choice: [0.01, 0.03, 0.1]}
  samples: 3
