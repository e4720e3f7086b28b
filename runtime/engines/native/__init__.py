"""The native engine, which compiles a model file's graph to machine code for this processor."""
