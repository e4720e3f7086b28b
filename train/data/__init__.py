"""Labelled recordings, cut into windows and split without leakage."""
