"""The agent took an action without the check that must come first, such as a refund with no order looked up."""

from dataclasses import dataclass, field

from collector.processor import Detector, DetectorOptions
from collector.run import Finding, Run


@dataclass(frozen=True, kw_only=True)
class UncheckedActionOptions(DetectorOptions):
    checks: dict[str, str] = field(default_factory=dict)
    """For an action's tool, the tool that must have succeeded before it."""


class UncheckedAction(Detector):
    Options = UncheckedActionOptions
    options: UncheckedActionOptions

    def detect(self, run: Run) -> Finding | None:
        if run.live or run.root is None:
            return None  # The check's span may be among those that have not arrived.
        succeeded = [call for call in run.tool_calls if call.id not in run.failed]
        for action in succeeded:
            check = self.options.checks.get(action.subject or "")
            if check and not any(call.subject == check and action.follows(call) for call in succeeded):
                return Finding(
                    title=f"{action.subject} ran without {check} before it",
                    signals=["no_check"],
                    severity="high",
                    spans=[action],
                    tool=action.subject,
                )
        return None
