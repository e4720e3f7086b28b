"""The paper's evaluation: a grid of experiments, and a report on their results."""
