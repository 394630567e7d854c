"""What an adapter changed on a set of problems."""
