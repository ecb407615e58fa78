"""What operators, sources and sinks stand on: the stream, its stages, and the channel back to the source."""
