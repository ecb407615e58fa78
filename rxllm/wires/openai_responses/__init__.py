"""OpenAI's Responses API, which Azure, xAI and several local servers speak too."""
