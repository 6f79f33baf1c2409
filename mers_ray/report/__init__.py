"""A sweep's tables, statistics and figures. These names are the interface for notebooks and scripts."""

from mers_ray.report.comparisons import compare, split_gain
from mers_ray.report.paper import against_paper
from mers_ray.report.results import Results, load
from mers_ray.report.searches import trials
from mers_ray.report.spending import costs
from mers_ray.report.tables import cells, paper_table

__all__ = ["Results", "against_paper", "cells", "compare", "costs", "load", "paper_table", "split_gain", "trials"]
