"""Putting a flow together, cell by cell."""
