"""The metering chips in mains plugs."""
