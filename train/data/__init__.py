"""Labelled recordings, cut into windows and split without leakage."""

from train.data.dataset import Dataset, Span
from train.data.splits import Split
from train.data.windows import Windows, make_windows

__all__ = ["Dataset", "Span", "Split", "Windows", "make_windows"]
