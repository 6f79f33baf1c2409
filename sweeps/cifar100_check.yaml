# Six full-size runs: does the paper's text or TEAL's code give the ER-ACE row of Table 1 at buffer 100?
# The paper has 21.80 for random with its first draw, and 29.79 for MaxHerding on `model`. Its runs vary by about
# 0.7 points between seeds, so one seed can tell a gap of 2. The fresh draw shows how much of the 8 points it earns.
extends: cifar100.yaml
base:
  method: er_ace
  embeddings: [model]
  buffer_size: 100
  seed: 0
grid:
  selector: [{name: random, redraw: false}, {name: random, redraw: true}, maxherding]
  train.lr_step: [66, 33]
exclude: []
include:   # TEAL's code
  - {train: {lr_step: 33, joint_batch: false, nesterov: false}, model.init: torch}
