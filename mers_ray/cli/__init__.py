"""The terminal: arguments, exit codes, progress and messages."""
