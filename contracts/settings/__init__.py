"""The operator's configuration: the shape of `planray.toml`."""
