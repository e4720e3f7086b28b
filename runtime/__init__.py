"""The light runtime, which turns samples into verdicts and alarms."""

import os

# ONNX Runtime reads this once, on import. Every entry point comes through here first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from runtime.card import Card
from runtime.model import Model, Predict, load

__all__ = ["Card", "Model", "Predict", "load"]
