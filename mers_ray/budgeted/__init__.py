"""Budgeted continual learning (Prabhu et al., 2023): the budget, samplers, distillation and last-layer corrections."""
