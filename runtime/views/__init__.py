"""Records as blocks of the page: figures, tokens and tables, all plain JSON."""
