"""Which parts of a model cause an answer: attribution, patching, circuits and steering."""
