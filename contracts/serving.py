"""The configuration of `planray serve`."""

from planray.contracts.wire import Model


class ServerSettings(Model):
    pass
