"""Compares powerrt with the stock tools."""

import runtime  # noqa: F401  (This turns telemetry off before anything imports ONNX Runtime.)
