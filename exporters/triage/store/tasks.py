"""The durable queue of background work on closed runs. A revision enqueues its run again.

A claim is a lease, so a task whose worker crashes becomes due again, on any sidecar of the same database.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, select, update

from exporters.triage.store import timestamps
from exporters.triage.store.bulk import execute_for_rows
from exporters.triage.store.runs import SELECT_STORED, StoredRun, decode_stored_run
from exporters.triage.store.schema import run_tasks
from exporters.triage.store.sql import build_upsert

INITIAL_DELAY_MS = 2000
"""Log records pass through another pipeline, and can be stored after their run."""

_IS_DUE = (run_tasks.c.task == bindparam("name")) & (run_tasks.c.due <= bindparam("now"))
_SELECT_HAS_DUE = select(exists().where(_IS_DUE))
_SELECT_DUE = SELECT_STORED.add_columns(run_tasks.c.attempts).join(run_tasks).where(_IS_DUE).order_by(run_tasks.c.due)
# A revision can reuse the row id. Its task has no attempts, so the worker of the earlier record does not match it.
_IS_CLAIMED = (
    (run_tasks.c.run_row_id == bindparam("row_id"))
    & (run_tasks.c.task == bindparam("name"))
    & (run_tasks.c.attempts == bindparam("claimed_attempts"))
)
_DELETE_CLAIMED = delete(run_tasks).where(_IS_CLAIMED)
_HAS_ROW_ID = run_tasks.c.run_row_id.in_(bindparam("row_ids", expanding=True))
_SELECT_CLAIMS = select(*run_tasks.c["run_row_id", "task", "attempts"]).where(_HAS_ROW_ID)
_UPDATE_LEASES = (
    update(run_tasks)
    .where(run_tasks.c.task == bindparam("name"), _HAS_ROW_ID)
    .values(due=bindparam("lease_end"), attempts=run_tasks.c.attempts + 1)
)


class Task(NamedTuple):
    name: str
    run: StoredRun
    attempts: int
    """The number of claims, including the current one."""


def enqueue_tasks(connection: Connection, names: Sequence[str], row_ids: Sequence[int]) -> None:
    """Enqueue each of `names` for each of `row_ids`. A worker's claim on one is no longer current."""
    due = timestamps.get_current_time() + INITIAL_DELAY_MS
    rows = [{"run_row_id": row_id, "task": name, "due": due, "attempts": 0} for name in names for row_id in row_ids]
    execute_for_rows(connection, build_upsert(connection, run_tasks, "replace"), rows)


def has_due_tasks(connection: Connection, name: str) -> bool:
    """Needs only a read transaction, so an idle worker does not take the write lock."""
    return bool(connection.scalar(_SELECT_HAS_DUE, {"name": name, "now": timestamps.get_current_time()}))


def claim_tasks(connection: Connection, name: str, *, limit: int, lease_ms: int) -> list[Task]:
    """Return the oldest due tasks, and make them due again after `lease_ms`."""
    now = timestamps.get_current_time()
    rows = connection.execute(_SELECT_DUE.limit(limit), {"name": name, "now": now}).all()
    claimed = [Task(name, decode_stored_run(row), row[-1] + 1) for row in rows]
    if row_ids := [task.run.row_id for task in claimed]:
        connection.execute(_UPDATE_LEASES, {"name": name, "row_ids": row_ids, "lease_end": now + lease_ms})
    return claimed


def filter_current_tasks(connection: Connection, claimed: Sequence[Task]) -> list[Task]:
    """Return the tasks whose runs have not been revised, deleted or claimed again since the claim."""
    rows = connection.execute(_SELECT_CLAIMS, {"row_ids": [task.run.row_id for task in claimed]}).all()
    current_keys = set(map(tuple, rows))
    return [task for task in claimed if (task.run.row_id, task.name, task.attempts) in current_keys]


def postpone_tasks(connection: Connection, claimed: Sequence[Task], *, delay_ms: int) -> None:
    if claimed:
        statement = update(run_tasks).where(_IS_CLAIMED).values(due=timestamps.get_current_time() + delay_ms)
        connection.execute(statement, _build_keys(claimed))


def complete_tasks(connection: Connection, claimed: Sequence[Task]) -> None:
    execute_for_rows(connection, _DELETE_CLAIMED, _build_keys(claimed))


def _build_keys(claimed: Collection[Task]) -> list[dict[str, object]]:
    return [{"row_id": task.run.row_id, "name": task.name, "claimed_attempts": task.attempts} for task in claimed]
