"""Commands for maintainers: deployment and the screenshot."""
