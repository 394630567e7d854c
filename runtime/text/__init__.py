"""Tokens as readable text, and a reply's reasoning apart from its answer."""
