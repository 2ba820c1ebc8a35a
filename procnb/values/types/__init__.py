"""One module for each family of types that JSON lacks: how to take a value apart, and put it together again."""
