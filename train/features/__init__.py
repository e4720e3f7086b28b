"""Features of a window, written as ONNX graphs that training and the model file both run."""
