"""The agent loop, its stop conditions, and compaction."""
