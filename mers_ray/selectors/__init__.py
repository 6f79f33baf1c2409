"""Selectors: each ranks the images of one class for the buffer."""
