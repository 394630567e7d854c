"""Sets of problems: built in, pasted or read from a file, and their held-out split."""
