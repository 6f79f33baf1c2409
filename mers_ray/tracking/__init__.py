"""MLflow: a view of the store, which the driver alone keeps in step."""
