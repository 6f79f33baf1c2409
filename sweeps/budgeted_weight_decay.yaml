# Weight decay: the supplement's Figure 25.
extends: budgeted_imagenet2k.yaml
grid:
  train.weight_decay: [0, 5.0e-5, 1.0e-4]
