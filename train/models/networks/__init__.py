"""The paper's neural networks."""
