"""Measures latency, memory and energy, and names the hardware."""
