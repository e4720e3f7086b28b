"""A fitted model to one file."""

import runtime  # noqa: F401  (turns telemetry off before anything imports ONNX Runtime)
