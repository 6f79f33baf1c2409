# The same methods on B50 Inc10: 50 classes in the first episode, and 10 in each of five more.
extends: cifar100_baselines.yaml
base:
  data: {episodes: 6, first_episode_classes: 50}
