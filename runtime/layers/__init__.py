"""What can be read from each layer, and the size of what flows through it, forwards and backwards."""
