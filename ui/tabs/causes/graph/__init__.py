"""The circuit of edges: its layout, its picture, its sentences and its card."""
