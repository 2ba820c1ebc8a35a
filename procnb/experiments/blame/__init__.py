"""Finding the call where a run went wrong, by forking it at its calls."""
