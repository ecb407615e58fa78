"""Reads request bodies. They are untrusted: a reader builds each message itself, or raises `ValueError`."""
