"""The app as a Python object, for a script or a notebook."""
