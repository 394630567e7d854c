"""Everything that touches a model, and the means to share one between visitors. It knows nothing of the page."""
