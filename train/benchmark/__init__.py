"""The paper's evaluation: a grid of cells, their scores, and a report."""
