"""`run_tools`: the operator, the life of one call, and the calling of one function."""
