"""The exceptions that stand for the C library's statuses."""


class Error(Exception):
    """A call has failed. The message is the one that the command prints."""

    status = 2


class InvalidError(Error, ValueError):
    """The arguments, the job or the data are bad."""

    status = 1


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has too little memory."""

    status = 3


class Stopped(Error):
    """A run has saved and stopped before its end. The same call continues it."""

    status = 4


def error_of(status: int, message: str) -> Error:
    kinds = (InvalidError, Error, OutOfMemoryError, Stopped)
    return next(kind for kind in kinds if kind.status == status)(message)
