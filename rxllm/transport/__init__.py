"""How a request reaches a server: HTTP, credentials, recording and the cache."""
