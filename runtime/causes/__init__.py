"""Which parts of a model cause an answer: attribution, patching and circuits."""
