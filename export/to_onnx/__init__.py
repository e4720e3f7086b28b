"""Writes a fitted model as one ONNX graph."""
