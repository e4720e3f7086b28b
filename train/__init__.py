"""Recordings to fitted models."""

import runtime  # noqa: F401  (turns telemetry off before anything imports ONNX Runtime)
