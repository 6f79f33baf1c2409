"""The content-addressed store: the one source of truth about what has been computed."""
