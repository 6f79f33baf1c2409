"""What `python -m mers_ray.check` does."""
