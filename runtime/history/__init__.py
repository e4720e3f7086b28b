"""Keeps what happened: each alarm with its samples, a timeline of each device, and the events that MQTT still owes."""
