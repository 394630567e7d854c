"""A training run's rollouts, ours or another trainer's: reading them, summing them up, and finding what is wrong."""
