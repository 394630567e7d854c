"""A training run as a server carries it out: in pieces, with its log and checkpoints kept as it goes."""
