"""Finding, describing, loading and running a model."""
