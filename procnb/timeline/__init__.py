"""Threads of entries with branches, for any data. It knows nothing of processes."""
