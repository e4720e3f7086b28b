"""Counts the instructions of the C library on an emulated Cortex-M4, beside CMSIS-NN."""
