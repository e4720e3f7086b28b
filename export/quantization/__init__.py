"""Chooses the scales that map real numbers to 8-bit integers."""
