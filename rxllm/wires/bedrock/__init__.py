"""Amazon Bedrock's ConverseStream."""
