"""How a fit ended."""

from enum import StrEnum


class Status(StrEnum):
    """How a fit ended. Each member equals its name in lower case, such as "converged"."""

    CONVERGED = "converged"
    SEPARATED = "separated"
    UNBOUNDED = "unbounded"
    MAX_STEPS = "max_steps"
    STALLED = "stalled"
    EARLY_STOPPED = "early_stopped"
    ONE_CLASS = "one_class"
    MISSING_CLASS = "missing_class"
    OVERFLOW = "overflow"
    NO_DIRECTION = "no_direction"
    UNDECIDED = "undecided"
    INVALID = "invalid"

    @property
    def code(self) -> int:
        """The integer that stands for this status in compiled code."""
        return list(Status).index(self)

    @classmethod
    def from_code(cls, code: int) -> "Status":
        return list(cls)[int(code)]


RUNNING = -1  # The code of a fit that has not ended.
DOUBTED = -2  # Of one that waits to be told whether its optimum is finite.
