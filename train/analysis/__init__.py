"""Scores and explains an exported file on any data: `python -m train evaluate` and `python -m train explain`."""
