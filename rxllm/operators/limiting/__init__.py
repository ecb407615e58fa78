"""What budgets and rate limits share: a queue of requests, and the stage that reports their usage."""
