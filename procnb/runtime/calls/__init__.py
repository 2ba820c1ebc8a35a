"""The calls that a step makes."""
