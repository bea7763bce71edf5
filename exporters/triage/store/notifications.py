"""The outbox for `notify`. A row is written in the incident change's transaction, so a crash loses none."""

from typing import Literal

from msgspec import json
from sqlalchemy import Connection, delete, exists, insert, select

from exporters.notifications import IncidentChanged
from exporters.triage.store import timestamps
from exporters.triage.store.incidents import Incident
from exporters.triage.store.schema import notifications

# Long enough for another sidecar on the same database, with `notify` configured, to claim the rows.
UNCLAIMED_TTL_MS = 10 * timestamps.MINUTE_MS


def add_notification(
    connection: Connection, incident: Incident, state: Literal["opened", "worsened", "resolved"], trace_id: str | None
) -> None:
    now = timestamps.get_current_time()
    change = IncidentChanged(
        id=str(incident.id),
        state=state,
        title=incident.title,
        agent=incident.agent,
        detector=incident.detector,
        severity=incident.severity,
        time=timestamps.format_timestamp(now),
        trace_id=trace_id,
        environment=incident.environment,
        summary=incident.summary,
    )
    connection.execute(insert(notifications).values(time=now, body=json.encode(change)))


def has_pending(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists(notifications.select()))))


def claim_pending(connection: Connection) -> list[IncidentChanged]:
    """Delete and return all pending notifications. The caller must enqueue them before it commits."""
    rows = connection.execute(delete(notifications).returning(notifications.c.id, notifications.c.body))
    return [json.decode(body, type=IncidentChanged) for _, body in sorted(rows)]


def delete_unclaimed(connection: Connection) -> None:
    connection.execute(
        delete(notifications).where(notifications.c.time < timestamps.get_current_time() - UNCLAIMED_TTL_MS)
    )
