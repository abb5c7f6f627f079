"""The commands, grouped by what they need: a journal, tools, a runtime or a server."""
