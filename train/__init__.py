"""Fits models on labelled recordings."""

import runtime  # noqa: F401  (This turns telemetry off before anything imports ONNX Runtime.)
