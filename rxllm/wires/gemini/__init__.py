"""Gemini's streamGenerateContent, on Google AI and on Vertex."""
