"""Where PPO's values come from."""
