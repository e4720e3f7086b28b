"""Windows to verdicts: the light runtime."""

import os

# ONNX Runtime reads this once, on import. Every entry point comes through here first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from runtime.model import Model, load

__all__ = ["Model", "load"]
