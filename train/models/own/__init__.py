"""Models that users bring: FILE.py:NAME, whose code is run only when they name it, and FILE.onnx."""
