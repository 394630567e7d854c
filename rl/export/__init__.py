"""Groups and settings in the forms that other programs read."""
