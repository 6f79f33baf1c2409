"""Embeddings: the spaces in which selectors look at an episode's images."""
