"""The loops that are more than elementwise. Every operator is built from these and from fused expressions."""
