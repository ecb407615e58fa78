"""One model request as a stream of events, for `sources.chat` and `sources.replay`."""
