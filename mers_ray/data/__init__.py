"""From a data set's images to a run's episodes: decoding, the cache, streams, and reading from disk."""
