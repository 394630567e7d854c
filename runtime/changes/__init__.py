"""What an adapter changed in one reply: which tokens, and where in the network."""
