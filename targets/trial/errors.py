"""The ways in which one trial can end without figures."""

from power.errors import Error, MeasurementError


class RefusedError(Error):
    """This configuration cannot work, so trying it again is of no use."""

    code = "refused"


class WrongOutputError(RefusedError):
    """The output is not the one that the study expects."""

    code = "wrong_output"


class UnreachableError(MeasurementError):
    """The board could not be flashed, reset, greeted or connected to."""

    code = "unreachable"


class CrashError(MeasurementError):
    """The board hung, faulted or restarted. That counts against it even if a retry works."""

    code = "crash"
