"""One module for each tab: its state, how it is drawn, and its actions."""
