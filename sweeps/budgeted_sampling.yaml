# Do samplers matter? The supplement's Figure 11, with the cheap samplers too.
extends: budgeted_imagenet2k.yaml
grid:
  sampler: [uniform, class_balanced, recency, fifo, max_loss, uncertainty, kmeans]
