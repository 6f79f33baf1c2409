"""Building the manifests of ImageNet2K and CGLM from the user's own copies (Prabhu et al., 2023, supplement B)."""
