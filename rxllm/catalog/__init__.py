"""Providers as data, the rules of their models, and prices."""
