"""Plans, events, messages, errors and the wire format. Imports nothing else of Planray."""
