"""What a search needs of the place where candidates run."""

from contextlib import AbstractContextManager
from typing import Protocol

from kgen.errors import Error
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.target import Target


class Rejected(Error):
    """A candidate's failure. Any other error from a runner ends the whole problem's search."""

    def __init__(self, reason: str, is_lasting: bool = True) -> None:
        super().__init__(reason)
        self.is_lasting = is_lasting  # it would happen again, unlike a shortage of memory


class Runner(Protocol):
    """Any method may be called from any thread. A candidate's `seconds` is its deadline."""

    target: Target
    identity: str  # under which winners are stored
    driver: str
    builders: int  # how many builds can run at once
    shares_cores: bool  # whether a build would disturb a timing

    def room_for(self, op: Op) -> int:
        """How many problems of this size can be loaded at once."""

    def loaded(self, op: Op) -> AbstractContextManager[None]:
        """Keep the problem's test data ready for `check` and `time`."""

    def plan(self, op: Op, config: Config) -> Plan:
        """The plan for the runner's target."""

    def fingerprint(self, plan: Plan) -> str:
        """Names the source together with the device and driver."""

    def build(self, plan: Plan) -> None:
        """Compile the plan, so that its check can start at once."""

    def check(self, op: Op, plan: Plan, seconds: float) -> None:
        """Compare the plan's results with the reference."""

    def time(self, op: Op, plan: Plan, runs: int, seconds: float) -> float:
        """Seconds per run, for a plan that passed its check."""
