"""Fits models on labelled recordings."""

import os

import runtime  # noqa: F401  (This turns telemetry off before anything imports ONNX Runtime.)

# PyTorch and scikit-learn read this on import. Their threads meet after every small step, so a single core that is
# busy with other work stalls them all, and our models are too small to gain much from a second thread anyway.
os.environ.setdefault("OMP_NUM_THREADS", "1")
