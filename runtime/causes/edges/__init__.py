"""A model as a graph. An edge is what one source adds to the residual stream, as one later reader gets it."""
