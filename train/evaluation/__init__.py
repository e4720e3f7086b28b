"""Scores any predictor on labelled windows."""
