"""A log on the page, from its findings down to one group. Train and Logs both show theirs with it."""
