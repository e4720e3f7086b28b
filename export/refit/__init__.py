"""Fits a guarded device's model again, with the alarms that its user has reviewed."""
