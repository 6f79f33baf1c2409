# Naive on ImageNet2K as BudgetCL's code has it: its pretrained weights, and ImageNet's usual crops.
# Training sees a random resized crop, and evaluation the centre 224 of 256 pixels.
extends: budgeted_imagenet2k.yaml
base:
  data.image_size: 256
  model: {name: resnet50.tv2_in1k, center_crop: 224}
  train.augmentation: {name: random_resized_crop, size: 224}
