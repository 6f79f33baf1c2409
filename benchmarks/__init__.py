"""Measurements behind docs/performance.md. Run one from the project's folder: `python -m benchmarks.NAME`."""
