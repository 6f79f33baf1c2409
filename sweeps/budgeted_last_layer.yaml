# Does correcting the last layer matter?
extends: budgeted_imagenet2k.yaml
grid:
  correction: [none, ace, cosine_head, head_only, weight_aligning, bic, temperature]
exclude:   # these two need classes that do not recur
  - {data.stream: data, correction: weight_aligning}
  - {data.stream: data, correction: bic}
