"""Sharing one machine between visitors: the job queue, the store and the cache."""
