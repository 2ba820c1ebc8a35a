"""One attempt at a step: its ctx, its view of the context, its prints, and where it runs."""
