"""From stored runs to metrics, rows and tables."""
