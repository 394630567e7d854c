"""Tools that a model may call, and the tokens that stand between two of its turns."""
