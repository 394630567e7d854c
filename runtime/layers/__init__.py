"""Traces: the size of what flows through each layer, forwards and backwards."""
