"""Plain data to DOT, SVG, escaped HTML and text."""
