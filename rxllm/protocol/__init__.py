"""The vocabulary that every layer shares: events, parts, messages, usage and errors."""
