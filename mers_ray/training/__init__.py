"""Networks, and the SGD loop that the classifier and self-supervised training share."""
