"""Drawing for terminals, notebooks and SVG."""
