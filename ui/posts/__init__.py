"""A post: cards and the text between them, as one HTML file that answers clicks without a server."""
