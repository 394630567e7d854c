"""How two policies differ on one reply: which tokens, and where in the network."""
