"""The read model: typed records of runs and stored threads, for everything that shows them."""
