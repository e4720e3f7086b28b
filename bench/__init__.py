"""Peers and comparisons."""

import runtime  # noqa: F401  (turns telemetry off before anything imports ONNX Runtime)
