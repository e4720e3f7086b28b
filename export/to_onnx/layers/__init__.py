"""The layers of a network as ONNX nodes, with one class per kind of arithmetic. `export.targets` chooses one."""
