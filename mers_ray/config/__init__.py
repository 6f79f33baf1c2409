"""From a sweep file to a list of runs. It needs no data, Ray or MLflow."""
