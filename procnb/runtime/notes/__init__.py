"""What a run tells its watchers as it goes: notes, their log, and those who subscribe."""
