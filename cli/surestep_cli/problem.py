"""Exit codes, and the error that the commands show as one sentence."""

EXIT = {"verified": 0, "answered": 0, "failed": 1, "rejected": 2, "needs_attention": 3}
OUTCOME_UNKNOWN = 4


class Problem(Exception):
    """Something the user can fix. The message says what and how."""

    exit_code = OUTCOME_UNKNOWN


class BadInput(Problem):
    exit_code = EXIT["rejected"]


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM. Not a KeyboardInterrupt, which Typer would turn into its own exit."""
