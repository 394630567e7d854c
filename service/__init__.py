"""Where a request meets the catalogue, the store and the queue, and becomes a job for `runtime` or `rl`."""
