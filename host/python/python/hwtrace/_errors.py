"""What hwtrace raises. A file that cannot be read or written gives an `OSError`."""


class Error(Exception):
    """The base of hwtrace's own errors. The message names the cause and, if there is one, a fix."""


class UsageError(Error, ValueError):
    """A keyword or a config is wrong."""


class InputError(Error):
    """The capture is unusable, or cannot give what was asked."""


class EmptyError(InputError):
    """A summary would be empty, because nothing passes the filters."""


class PluginError(Error):
    """A plugin failed."""


class RegressionError(Error):
    """The total of a diff grew by more than `fail_above` allows."""


class LossWarning(UserWarning):
    """Some of the trace is missing or did not decode, so a result covers less than what ran."""
