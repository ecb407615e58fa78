"""What is behind `Pipeline`: reading, writing and drawing specs."""
