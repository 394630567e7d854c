"""A package for each tab: its `state`, the `view` that draws it, and the `actions` that change it."""
