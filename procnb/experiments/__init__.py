"""Running variants of a flow on many cases, scoring them, and telling which is better."""
