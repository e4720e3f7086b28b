"""Turns bytes into samples. It reads power monitors and recording files, and simulates a plug."""
