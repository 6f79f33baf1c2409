# Does distillation matter? The supplement's Figure 12. Its rule gives distillation 267 of 400 iterations.
extends: budgeted_imagenet2k.yaml
base:
  budget.rule: supplement
grid:
  distillation: [none, bce, cross_entropy, cosine, mse]
