"""Writes a fitted model as one verified file."""

import runtime  # noqa: F401  (This turns telemetry off before anything imports ONNX Runtime.)
