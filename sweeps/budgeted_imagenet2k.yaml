# The naive baseline on ImageNet2K, as a class stream and as a data stream (Prabhu et al., 2023).
# docs/reproducing.md says how to get the data. With a budget, the other defaults are that paper's.
base:
  data: {name: manifest, root: ~/manifests/imagenet2k.csv, image_size: 224, episodes: 20, pretrain_classes: 1000}
  model: {name: resnet50.tv_in1k, pretrained: true}
  budget.iterations: 400
grid:
  data.stream: [class, data]
  seed: [0]
