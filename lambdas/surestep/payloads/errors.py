"""Why a payload could not be stored, read or queried."""


class PayloadError(Exception):
    """The message is written for the model; any internal detail is in its cause."""


class PayloadTooLarge(PayloadError):
    """The data is over the store's limit."""


class StorageFailed(PayloadError):
    """S3 or the local disk failed, so nothing is known about the payload."""


class UnknownPointer(PayloadError):
    """The pointer was invented or mistyped, or its payload has expired."""


class ForeignPointer(UnknownPointer):
    """The pointer was not made by this run."""


class CorruptPayload(PayloadError):
    """What S3 returned is not what was stored."""


class BadQuery(PayloadError):
    """The query cannot be answered exactly."""
