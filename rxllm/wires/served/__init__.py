"""The wires that we speak as a server: events in, the payloads of server-sent events out."""
