"""Changes to what flows through a model, each a picklable value that is applied at a named site."""
