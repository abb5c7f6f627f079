"""All that calls a model or a tool."""
