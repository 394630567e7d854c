"""The tuned path for a CPU."""
