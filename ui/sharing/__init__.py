"""A tab's state as a link or a file, and back."""
