"""Logs of curves: the numbers that a trainer writes once in a step."""
