"""Streams and messages as HTML for Jupyter. All but `printed` need the "notebook" extra."""
