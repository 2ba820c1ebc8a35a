"""Every start, restore, fork and rerun becomes one `StartPoint`, and `launch` makes a live run of it."""
