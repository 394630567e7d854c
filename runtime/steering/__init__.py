"""Steering vectors: making one from contrasting texts, and finding where and how strongly to add it."""
