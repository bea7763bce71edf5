"""Tokens, roles, input validation and static files."""

import re

import pytest

from exporters.triage.api.operations import OPERATIONS
from tests.exporters.triage.harness import ROLES
from tests.exporters.triage.traces import build_failing_trace


def test_every_operation_requires_a_token_and_its_role(sqlite_triage):
    for operation in OPERATIONS:
        path = re.sub(r"\{\w+\}", "1", operation.path)
        required_role = "admin" if path == "/audit" else "viewer" if operation.method == "GET" else "operator"
        for role in (None, "wrong", *ROLES):
            status = sqlite_triage.with_role(role).send_request(operation.method, path).status
            if role not in ROLES:
                assert status == 401, (path, role)
            elif ROLES.index(role) < ROLES.index(required_role):
                assert status == 403, (path, role)
            else:
                assert status in (200, 400, 404), (path, role)


def test_token_is_accepted_only_in_a_bearer_header(sqlite_triage):
    """A browser sends cookies and basic credentials automatically, and any site can link to a URL."""
    anonymous = sqlite_triage.with_role(None)

    for response in (
        anonymous.send_request("GET", "/openapi.json"),
        anonymous.send_request("GET", "/runs", token="admin-token"),
        anonymous.send_request("GET", "/runs", headers={"Cookie": "token=admin-token"}),
        anonymous.send_request("GET", "/runs", headers={"Authorization": "Basic admin-token"}),
        anonymous.send_request("GET", "/runs", headers={"Authorization": "Bearer "}),
        anonymous.send_request("GET", "/runs", headers={"Authorization": "Bearer é"}),
    ):
        assert (response.status_and_code, response.headers["WWW-Authenticate"]) == ((401, "unauthorized"), "Bearer")


def test_responses_allow_no_cross_origin_access(sqlite_triage):
    cors_headers = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}

    for method, path in (("OPTIONS", "/incidents"), ("GET", "/runs"), ("GET", "/ui/")):
        headers = sqlite_triage.send_request(method, path, headers=cors_headers).headers
        assert not [name for name in headers if name.lower().startswith(("access-control", "set-cookie"))]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_only_console_files_are_served(sqlite_triage):
    anonymous = sqlite_triage.with_role(None)

    assert b"Chart.js" in anonymous.send_request("GET", "/ui/vendor/chart.js").body
    assert anonymous.send_request("GET", "/").headers["Location"] == "ui/"
    for path in ("/ui/../options.py", "/ui/%2e%2e/options.py", "/ui/pages"):
        assert anonymous.send_request("GET", path).status_and_code == (404, "not_found")


INVALID_REQUESTS = {
    "an unknown range": ("GET", "/runs?range=1y", None, "range"),
    "a misspelled filter": ("GET", "/runs?verdic=ok", None, "Did you mean `verdict`?"),
    "a filter given twice": ("GET", "/runs?agent=a&agent=b", None, "more than once"),
    "an invalid cursor": ("GET", "/findings?cursor=abc", None, "cursor"),
    "a limit of zero": ("GET", "/spans?limit=0", None, "limit"),
    "an attribute with no value": ("GET", "/spans?attribute=key", None, "attribute"),
    "from after to": ("GET", "/errors?from=2027-01-02T00:00:00Z&to=2027-01-01T00:00:00Z", None, "after"),
    "a time without a time zone": (
        "POST",
        "/changes",
        {"kind": "deploy", "title": "x", "time": "2027-01-02T00:00"},
        "time",
    ),
    "an unknown kind of change": ("POST", "/changes", {"kind": "rain", "title": "x"}, "kind"),
    "no title": ("POST", "/incidents", {}, "title"),
    "a blank note": ("POST", "/incidents/1/notes", {"note": " \n"}, "note"),
    "a note that is too long": ("POST", "/incidents/1/notes", {"note": "n" * 4001}, "4000"),
    "a status by PATCH": ("PATCH", "/incidents/1", {"owner": None, "status": "resolved"}, "status"),
    "malformed JSON": ("POST", "/incidents", b"{", "truncated"),
    "text that is not UTF-8": ("POST", "/incidents", b'{"title": "\xff"}', "UTF-8"),
}


def test_invalid_input_is_rejected_with_a_reason_and_changes_nothing(sqlite_triage):
    sqlite_triage.store_batches(build_failing_trace())
    initial_entries = sqlite_triage.list_items("/audit")

    for case, (method, path, body, reason) in INVALID_REQUESTS.items():
        response = sqlite_triage.send_request(method, path, body)
        assert response.status_and_code == (400, "invalid_input"), case
        assert reason in response.body["message"], case

    assert sqlite_triage.list_items("/audit") == initial_entries


@pytest.mark.parametrize("character", ["😀", "\n"])
def test_note_of_4000_characters_is_accepted_with_any_escaping(triage, character):
    triage.store_batches(build_failing_trace())
    note = "." + character * 3999

    assert triage.post("/incidents/1/notes", note=note)["notes"][0]["note"] == note
