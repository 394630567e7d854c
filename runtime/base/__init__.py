"""What all other code rests on: errors, parsing, files, limits, the config and tasks."""
