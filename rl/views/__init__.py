"""Groups, previews and training runs as blocks of the page."""
