"""Turns bytes into samples. It reads power monitors and recording files, and simulates a plug."""

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats, Recording
from firmware_bridge.settings import Settings

__all__ = ["Floats", "Recording", "Settings", "UserError"]
