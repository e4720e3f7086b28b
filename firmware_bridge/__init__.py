"""Bytes to samples: power monitors, recording files and a virtual plug."""
