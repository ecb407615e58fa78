"""Browser and API formats, what a client may see, and the ASGI response."""
