"""The foreign formats that a stream can be served in. Each is a `Walk`."""
