"""Patterns, scanning and redaction of text that arrives in pieces."""
