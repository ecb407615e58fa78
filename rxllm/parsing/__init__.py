"""Feed-and-flush machines. None of them knows Rx or I/O."""
