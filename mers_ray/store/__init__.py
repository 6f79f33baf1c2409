"""The store, which keeps each result under a hash of its inputs and is the only record of what has been computed."""
