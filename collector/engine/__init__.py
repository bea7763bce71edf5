"""Which spans are held, when a run closes, and what is reported. `run`, `analyze` and the tests all drive it."""

from collector.engine.engine import Engine
from collector.engine.state_store import StoreError
from collector.engine.step_result import StepResult

__all__ = ["Engine", "StepResult", "StoreError"]
