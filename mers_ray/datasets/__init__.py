"""The built-in data sets, and the builders of the ImageNet2K and CGLM manifests."""
