"""Saving and loading the machine's state. This is the only code that knows the keys of a stored snapshot."""
