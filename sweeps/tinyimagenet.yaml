# The MERS paper on TinyImageNet (Tables 2, 6-8, 10a and 10b; Figures 2b and 4).
extends: cifar100.yaml
base:
  data: tinyimagenet
grid:
  method: [er_ace, er]
  buffer_size: [200, 400, 600, 1000, 2000, 4000, 6000]
