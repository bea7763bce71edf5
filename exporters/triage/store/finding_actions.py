"""Changes a finding's status on behalf of a user."""

from sqlalchemy import Connection, update

from exporters.triage.store import audit, timestamps
from exporters.triage.store.detectors import is_counted
from exporters.triage.store.findings import Finding, FindingStatus, get_finding
from exporters.triage.store.incident_routing import IncidentRouter
from exporters.triage.store.queries import Input
from exporters.triage.store.schema import findings


class FindingPatch(Input, kw_only=True):
    status: FindingStatus


def update_finding(connection: Connection, id: str, body: FindingPatch, actor: str) -> Finding:
    finding = get_finding(connection, id)
    if finding.status == body.status:
        return finding
    audit.add_entry(connection, actor, "finding.status", id, before=finding.status, after=body.status)
    statement = update(findings).where(findings.c.finding_id == id).values(status=body.status)
    if body.status == "open" and is_counted(finding.detector):
        router = IncidentRouter(connection, [finding])
        incident_id = router.route_finding(finding, finding.incident_id)
        router.record_move(finding.incident_id, incident_id)
        router.save_counts(timestamps.get_current_time())
        statement = statement.values(incident_id=incident_id, muted=incident_id is None)
    connection.execute(statement)
    return get_finding(connection, id)
