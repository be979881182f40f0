"""The core's vocabulary."""

from enum import StrEnum, auto


class Delivery(StrEnum):
    """What a step's backend does with a write that reaches it twice, or late."""

    FENCED = auto()
    """It keeps one record for the step, and refuses a write that an undo has overtaken."""

    IDEMPOTENT = auto()
    """It remembers a key, and acts once for each."""

    KEYLESS = auto()
    """It acts every time."""


class Answer(StrEnum):
    """What came back from one send. Only the first three say what the backend did."""

    SUCCESS = auto()
    REFUSED = auto()
    DECLINED = auto()
    """Refused for good."""

    UNCLEAR = auto()
    """Not an error, and not `Reply.success` either: it may be a timeout that the tool caught."""

    FAILED = auto()
    NONE = auto()
    """The tool raised or its process died. Every send starts so."""

    NOT_RUN = auto()
    """It never left, as when its arguments failed the tool's schema."""


class Phase(StrEnum):
    WORK = auto()
    ROLLBACK = auto()


class Choice(StrEnum):
    """A run makes one, and the first stands."""

    COMMIT = auto()
    ROLLBACK = auto()
    REJECT = auto()


class After(StrEnum):
    """What a stored reading followed."""

    ATTEMPT = auto()
    UNDO = auto()
    ROLLBACK = auto()
    LAST_READ = auto()
    GLANCE = auto()
    """A read that settled nothing. It is kept for the record that it saw."""


class Stop(StrEnum):
    """How the engine itself ends an attempt. The guards and the model have further reasons."""

    WAITING = auto()
    WRITTEN = auto()
    RESENT = auto()
    NO_AGENT = auto()
    REFUSED = auto()
    ERROR = auto()
    CRASHED = auto()
    JOB_DEADLINE = auto()
    DECLINED = auto()
    CONTRACT = auto()
    RUN_TOKENS = auto()
    THROTTLED = auto()
    MODEL_DENIED = auto()


# Another attempt would end the same way.
FATAL = {Stop.DECLINED, Stop.CONTRACT, Stop.RUN_TOKENS, Stop.THROTTLED, Stop.MODEL_DENIED}


class WaitFor(StrEnum):
    """Why an attempt is suspended."""

    JOB = auto()
    MODEL = auto()
    JOB_SERVER = auto()
    REVIEW = auto()


class Task(StrEnum):
    VALIDATE = auto()
    COUNT_GATHERED = auto()
    EXECUTE = auto()
    READ_BACK = auto()
    UNDO = auto()
    READ_UNDO_BACK = auto()
    READ_ALL = auto()
    CHOOSE_ROLLBACK = auto()
    WRITE_RECEIPT = auto()


class Next(StrEnum):
    """What a task says should happen next. `routes.py` says where each leads."""

    GATHER = auto()
    GATHERED = auto()
    EXECUTE = auto()
    RESEND = auto()
    WAIT_FOR_JOB = auto()
    PAUSE = auto()
    READ_BACK = auto()
    READ_AGAIN = auto()
    UNDO = auto()
    UNDO_AGAIN = auto()
    READ_UNDO_AGAIN = auto()
    READ_ALL = auto()
    READ_ALL_AGAIN = auto()
    ROLL_BACK = auto()
    RECEIPT = auto()
    VERIFIED = auto()
    FAILED = auto()
    REJECTED = auto()
    NEEDS_ATTENTION = auto()
    CLOSED = auto()
