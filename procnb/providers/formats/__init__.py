"""One module for each wire format. Each has a `FORMAT`, and is found by being here."""
