"""`trace`: the operator, its tree of spans, and the names of OpenTelemetry's GenAI conventions."""
