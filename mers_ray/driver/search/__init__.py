"""Tuning settings on a validation split: what is searched, what each search has found, and the winners."""
