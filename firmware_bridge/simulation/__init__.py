"""Simulated devices, and a virtual plug that plays them into a pseudo-terminal."""
