"""Mains plugs, which publish over MQTT and mostly report only when their reading changes."""
