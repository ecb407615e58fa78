"""Responses on disk: what the `record=` and `cache=` options write, and `sources.replay` reads."""
