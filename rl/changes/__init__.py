"""How two policies differ on a set of problems."""
