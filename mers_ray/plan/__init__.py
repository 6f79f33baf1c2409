"""From a sweep file to its unique runs, and what is left of them to do."""
