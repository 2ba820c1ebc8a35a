"""Carrying out what the engine decides, on an event loop, and recording it."""
