"""Logs that outlive a subscription. `protocol/store.py` has their interface."""
