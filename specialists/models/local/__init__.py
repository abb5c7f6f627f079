"""Models that run on this machine. These need the extra `planray[local]`."""
