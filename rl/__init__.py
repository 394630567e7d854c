"""Rewards, advantages, objectives, critics, rollouts and training."""
