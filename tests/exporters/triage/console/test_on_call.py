"""On-call tasks in Chromium, at phone and laptop widths, while runs keep arriving.

The cases share one server and one page. A case that changes the store uses an agent of its own.
"""

import re
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.exporters.triage.console.navigation import get_button, get_card, open_path, refresh_page
from tests.exporters.triage.console.shop_history import (
    CONVERSATION_ID,
    LONG_NAME,
    TRACE_ID,
    USER_ID,
    serve_shop_history,
)
from tests.exporters.triage.traces import (
    DAY,
    HOUR,
    Trace,
    build_failing_trace,
    build_finding,
    build_stray_error,
    format_time_ago,
)

INDIA_TIME = timezone(timedelta(hours=5, minutes=30))
POLL_TIMEOUT_MS = 90_000  # The polling interval grows to 30 seconds on a loaded machine.
_agent_suffixes = product("klmnopqrst", repeat=2)

# Text may be shortened with an ellipsis or a line clamp. Any other text must be inside every box that clips it.
FIND_CLIPPED_TEXT = """() => {
  const clipped = [];
  for (const element of [document.documentElement, ...document.querySelectorAll("main, .table-frame")]) {
    if (element.scrollWidth > element.clientWidth + 1) clipped.push(`${element.tagName}.${element.className} scrolls`);
  }
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (walker.nextNode()) {
    const text = walker.currentNode;
    if (!text.data.trim() || !text.parentElement.checkVisibility({ visibilityProperty: true })) continue;
    range.selectNode(text);
    let box = range.getBoundingClientRect();
    for (let parent = text.parentElement; parent && box.width; parent = parent.parentElement) {
      const style = getComputedStyle(parent);
      if (style.overflowX === "visible" && parent !== document.documentElement) continue;
      const bounds = parent.getBoundingClientRect();
      if (style.textOverflow === "ellipsis" || style.webkitLineClamp !== "none") box = bounds;
      else if (box.left < bounds.left - 1 || box.right > bounds.right + 1) {
        clipped.push(`${parent.tagName}.${parent.className} clips ${text.data.slice(0, 40)}`);
        break;
      }
    }
  }
  return clipped;
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_shop_history(tmp_path_factory.mktemp("shop")) as started:
        yield started


@pytest.fixture(scope="module")
def shared_page(browser, server):
    with browser.new_context(timezone_id="Asia/Kolkata", locale="en-US") as context:
        page = context.new_page()
        page.goto(f"{server.url}/ui/#token={server.token}")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        yield page


@pytest.fixture(params=[390, 1280])
def page(request, shared_page):
    script_errors = []

    def record_error(error):
        script_errors.append(error)

    shared_page.set_viewport_size({"width": request.param, "height": 800})
    shared_page.on("pageerror", record_error)
    yield shared_page
    shared_page.remove_listener("pageerror", record_error)
    shared_page.unroute_all()
    shared_page.evaluate("document.querySelectorAll('dialog, .toast').forEach((element) => element.remove())")
    assert script_errors == []


@pytest.fixture
def agent():
    """A unique name without digits, since the store merges names that differ only in a number."""
    return "agent_" + "".join(next(_agent_suffixes))


def get_rows(scope):
    return scope.locator("tbody tr[data-key]:not(.detail, .heading)")


def get_dialog(page):
    return page.locator("dialog[open]")


def submit_dialog(page, button_name):
    get_button(get_dialog(page), button_name).click()
    expect(page.locator("dialog")).to_have_count(0)


def undo_change(page, message):
    get_button(page.locator(".toast", has_text=message), "Undo").click()


def search_runs(page, text):
    page.get_by_role("searchbox", name="Search").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_have_text(f"Search: {text}×")


def list_row_positions(page):
    return get_rows(page).evaluate_all("(rows) => rows.map((row) => [row.dataset.key, row.getBoundingClientRect().y])")


def open_incident(server, agent, **changes):
    """Return the path of the incident that a new finding of `agent` opens."""
    server.store_batches(build_finding(agent, agent=agent, **changes))
    return f"incidents/{server.get(f'/findings/{agent}')['incident_id']}"


def test_no_page_overflows_or_clips_text(page, server):
    trace_id = server.get("/findings/long")["trace_id"]
    paths = ["failures", "errors", "findings", "findings/long", "incidents", "incidents/1", "agents", "conversations"]
    paths += [f"conversations/{LONG_NAME}", f"runs?agent={LONG_NAME}", "spans", "mutes", "audit"]
    paths += [f"trace/{trace_id}", f"trace/{trace_id}?tab=spans"]
    clipped_by_path = {}

    for path in paths:
        open_path(page, path)
        assert page.locator("main h1").count() == 1, path
        clipped_by_path[path] = page.evaluate(FIND_CLIPPED_TEXT)

    assert {path: clipped for path, clipped in clipped_by_path.items() if clipped} == {}


def test_trace_opens_on_its_transcript_with_the_finding_beside_its_evidence(page):
    open_path(page, f"trace/{TRACE_ID}")

    steps = page.locator(".step")
    expect(steps).to_contain_text(["My kettle arrived broken", "PX-77", "I have emailed your return label."])
    expect(steps.nth(1)).to_contain_text("printer is offline")
    expect(steps.nth(1).locator("aside")).to_contain_text("print_label failed once")
    steps.get_by_role("link", name="Answer").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("chat gpt-4o")


def test_a_finding_about_a_span_under_a_call_is_beside_that_call(page, server, agent):
    trace = Trace(agent)
    server_span_id = trace.add_span("handle request", parent=trace.add_tool_call("get_settings"))
    trace.add_finding(server_span_id, title="get_settings failed")
    trace.add_exchange("Show my settings", "I could not read them.")
    server.store_traces([trace])

    open_path(page, f"trace/{trace.id}")

    expect(page.locator(".step aside")).to_have_text(["", re.compile("get_settings failed"), ""])


def test_double_click_labels_a_run_once_and_undo_removes_the_label(page, server, agent):
    trace = Trace(agent)
    trace.add_exchange("Cancel my order", "Here is a recipe.")
    server.store_traces([trace])
    open_path(page, f"trace/{trace.id}")

    get_button(page, "Failed").dblclick()
    expect(get_button(page, "Failed")).to_have_attribute("aria-pressed", "true")
    assert [(run["label"], run["status"]) for run in server.list_items("/runs", agent=agent)] == [("failed", "failed")]

    undo_change(page, "Labelled as failed")
    expect(get_button(page, "Failed")).to_have_attribute("aria-pressed", "false")
    assert [(run["label"], run["status"]) for run in server.list_items("/runs", agent=agent)] == [(None, "success")]


def test_search_finds_runs_by_each_form_of_id_and_by_words(page):
    first_turn, second_turn = "My kettle arrived broken", "No email came"
    open_path(page, "mutes")

    for text, expected_requests in {
        "7d3e91c04ab85f26": [first_turn],
        "7d3e91c0-4ab8-5f26-b1c9-e0d47a52f638": [first_turn],
        f"00-{TRACE_ID}-00f067aa0ba902b7-01": [first_turn],
        CONVERSATION_ID: [second_turn, first_turn],
        USER_ID: [second_turn, first_turn],
        "Tomorrow courier": [second_turn],
        "kettle courier": [],
    }.items():
        search_runs(page, text)
        assert get_rows(page).locator(".row-link small").all_text_contents() == expected_requests, text


def test_runs_are_filtered_by_dates_and_fallback(page):
    def format_input_time(days_ago):
        return (datetime.now(INDIA_TIME) - timedelta(days=days_ago)).strftime("%Y-%m-%dT%H:%M")

    open_path(page, "runs?agent=returns")
    expect(get_rows(page).locator("td[data-title=Cost]")).to_have_text(["$0.00007", "$0.00002"])
    page.get_by_label("Has fallback").check()
    expect(get_rows(page)).to_have_text([re.compile("fallback.*No email came")])

    open_path(page, "runs?agent=returns")
    page.get_by_role("link", name="1h", exact=True).click()
    expect(get_rows(page)).to_have_text([re.compile("No email came")])

    get_button(page, "Dates").click()
    get_dialog(page).get_by_label("From").fill(format_input_time(21))
    get_dialog(page).get_by_label("To (now").fill(format_input_time(22))
    get_button(get_dialog(page), "Apply").click()
    expect(get_dialog(page).get_by_role("alert")).to_have_text("From must be earlier than To.")
    get_dialog(page).get_by_label("To (now").fill(format_input_time(19))
    get_button(get_dialog(page), "Apply").click()
    expect(get_rows(page)).to_have_text([re.compile("20 d ago")])
    expect(page.locator(".connection")).to_have_text("Past range")


def test_conversation_shows_its_turns_and_a_later_success(page):
    open_path(page, "conversations")

    page.get_by_role("link", name=CONVERSATION_ID).click()

    expect(page.get_by_role("heading", level=1)).to_have_text(CONVERSATION_ID)
    expect(page.locator(".page-header")).to_contain_text("2 turns · 1 failed · $0.00009")
    expect(page.locator(".turn")).to_have_text(
        [re.compile("Turn 1.*a later turn succeeded.*kettle.*printer is offline"), re.compile("Turn 2.*courier")]
    )


def test_surge_incident_leads_to_the_release_that_is_worse(page):
    open_path(page, "incidents?agent=checkout")
    get_rows(page).locator(".row-link").click()
    expect(get_card(page, "Failure surge")).to_contain_text("22 of 42 runs")

    page.get_by_role("link", name="Releases").click()

    expect(get_rows(get_card(page, "Agents")).locator("td")).to_contain_text(
        ["checkout", "102", "23%", "$51.00", "$11.50"]
    )
    releases = get_rows(get_card(page, "Releases"))
    expect(releases).to_have_text(
        [re.compile("1.2.*too few runs"), re.compile("1.1.*worse.*1.7% in 1.0"), re.compile("1.0.*First version")]
    )
    expect(page.locator("canvas")).to_have_count(3)
    releases.first.locator(".row-link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    expect(get_rows(page)).to_have_count(2)


def test_muted_finding_opens_no_incident_and_unmuting_can_be_undone(page, server, agent):
    open_path(page, "mutes")
    get_button(page, "New mute").click()
    get_dialog(page).get_by_label("Agent").fill(agent)
    submit_dialog(page, "Mute")
    mute_row = get_rows(page).filter(has_text=f"agent {agent}")
    expect(mute_row).to_have_count(1)

    get_button(mute_row, "Unmute").dblclick()
    expect(mute_row).to_have_count(0)
    undo_change(page, "Unmuted")
    expect(mute_row).to_have_count(1)

    server.store_batches(build_finding(agent=agent))
    open_path(page, f"findings?agent={agent}")
    expect(get_rows(get_card(page, "Findings"))).to_contain_text(["muted"])
    assert server.list_items("/incidents", agent=agent) == []


def test_rows_scroll_position_and_typed_text_survive_polling_and_back(page, server, agent):
    server.store_traces([Trace(agent, age=100 + index) for index in range(25)])
    open_path(page, f"runs?agent={agent}")
    row_link = get_rows(page).nth(20).locator(".row-link")
    row_link.scroll_into_view_if_needed()
    search_box = page.get_by_role("searchbox", name="Search")
    search_box.fill("half a sent")
    positions = list_row_positions(page)
    assert page.locator("main").evaluate("(main) => main.scrollTop") > 0

    server.store_traces([Trace(agent, age=1), Trace(agent, age=2)])
    expect(get_button(page, "Show 2 new runs")).to_be_visible(timeout=POLL_TIMEOUT_MS)
    assert list_row_positions(page) == positions
    expect(search_box).to_have_value("half a sent")
    expect(search_box).to_be_focused()

    row_link.click()
    expect(get_button(page, "Copy id")).to_be_visible()
    page.go_back()
    expect(row_link).to_be_focused()
    expect(page.get_by_label("Agent", exact=True)).to_have_value(agent)
    assert list_row_positions(page) == positions

    get_button(page, "Show 2 new runs").click()
    expect(get_rows(page)).to_have_count(27)
    expect(get_rows(page).first).to_be_in_viewport()


def test_back_closes_an_open_dialog(page):
    open_path(page, "mutes")
    open_path(page, "incidents/1")
    get_button(page, "Rename").click()
    expect(get_dialog(page)).to_be_visible()

    page.go_back()

    expect(page.locator("dialog")).to_have_count(0)


def test_live_is_shown_only_while_polling_succeeds(page):
    open_path(page, "runs?agent=returns")
    expect(page.locator(".connection")).to_have_text("Live")

    page.route("**/runs?*", lambda route: route.abort())
    refresh_page(page)
    expect(page.locator(".connection")).to_contain_text("Not updating")
    expect(get_rows(page)).to_have_count(2)

    page.unroute_all()
    refresh_page(page)
    expect(page.locator(".connection")).to_have_text("Live")


def test_draft_note_survives_a_new_finding_and_a_double_click_adds_it_once(page, server, agent):
    path = open_incident(server, agent)
    open_path(page, path)
    page.get_by_label("Add a note").fill("Paging the")

    server.store_batches(build_finding(agent=agent))
    refresh_page(page)
    expect(get_card(page, "2 findings")).to_be_visible()
    page.keyboard.type(" bank")
    get_button(page, "Add note").dblclick()

    expect(page.locator("blockquote")).to_have_text(["Paging the bank"])
    assert [event["note"] for event in server.get(f"/{path}")["notes"]] == ["Paging the bank"]


def test_failed_resolve_keeps_its_note_and_a_resolve_can_be_undone(page, server, agent):
    path = open_incident(server, agent)
    open_path(page, path)
    page.route("**/resolve", lambda route: route.abort(), times=1)

    get_button(page.locator(".page-header"), "Resolve").click()
    get_dialog(page).get_by_role("textbox").fill("Rolled back")
    get_button(get_dialog(page), "Resolve").click()
    expect(get_dialog(page).get_by_role("alert")).to_contain_text("No response")
    get_button(get_dialog(page), "Resolve").click()
    expect(page.locator("blockquote")).to_have_text(["Rolled back"])

    undo_change(page, "Resolved incident")
    expect(get_button(page, "Acknowledge")).to_be_visible()
    incident = server.get(f"/{path}")
    assert (incident["status"], incident["findings"][0]["status"]) == ("open", "open")


def test_manual_incident_matches_its_agent_is_renamed_and_leaves_unowned_critical(page, server, agent):
    server.store_traces([Trace(agent)])
    unowned_path = f"incidents?view=unowned_critical&agent={agent}"
    open_path(page, unowned_path)
    get_button(page, "New incident").click()
    get_dialog(page).get_by_label("Title").fill("Refnds are late")
    get_dialog(page).get_by_label("Severity").select_option("critical")
    get_dialog(page).get_by_label("Agent").fill(f" {agent.upper()} ")
    get_dialog(page).get_by_label("Detector").fill(" Stuck_Loop ")
    get_button(get_dialog(page), "Open incident").dblclick()

    get_button(page, "Rename").click()
    get_dialog(page).get_by_label("Title").fill("Refunds are late")
    submit_dialog(page, "Save")
    server.store_batches(build_finding(agent=agent))
    (incident,) = server.list_items("/incidents", agent=agent)
    assert (incident["title"], incident["finding_count"]) == ("Refunds are late", 1)

    open_path(page, unowned_path)
    expect(get_rows(page)).to_have_count(1)
    server.post(f"/incidents/{incident['id']}/resolve")
    open_path(page, unowned_path)
    expect(page.locator(".empty")).to_contain_text("No incidents match")


def test_findings_summary_follows_the_filters(page, server, agent):
    incident_id = open_incident(server, agent, tool="lookup").removeprefix("incidents/")
    server.store_batches(*(build_finding(agent=agent, detector="faulty_tool", tool="refund") for _ in range(2)))

    for query, expected_count, expected_tool in [
        ("detector=faulty_tool", 2, "refund"),
        ("tool=lookup", 1, "lookup"),
        (f"incident_id={incident_id}", 1, "lookup"),
    ]:
        open_path(page, f"findings?agent={agent}&{query}")
        assert sum(map(int, page.locator(".tile strong").all_text_contents())) == expected_count, query
        assert sum(map(int, page.locator("td[data-title=Open]").all_text_contents())) == expected_count, query
        assert get_card(page, "Tool impact").locator(".row-link").all_text_contents() == [expected_tool], query
        points = page.evaluate("Object.values(Chart.instances)[0].data.datasets.flatMap((dataset) => dataset.data)")
        assert sum(point["y"] for point in points) == expected_count, query


def test_reopened_finding_joins_the_unresolved_incident(page, server, agent):
    server.post(f"/{open_incident(server, agent)}/resolve")
    server.store_batches(build_finding(agent=agent))
    (incident,) = server.list_items("/incidents", agent=agent, status="open")
    open_path(page, f"findings/{agent}")

    get_button(page, "Reopen").dblclick()

    expect(page.get_by_role("link", name=f"Incident {incident['id']}", exact=True)).to_be_visible()
    assert server.get(f"/findings/{agent}")["status"] == "open"


def test_errors_are_grouped_by_fingerprint_and_by_requested_model(page, server, agent):
    trace = Trace(agent)
    for index in range(20):
        trace.add_model_call(error=f"retry in {index + 17} ms" if index < 2 else None)
    for call in trace.calls[2:]:
        call.requested_model, call.model = "gpt-4o", "gpt-4o-2024-08-06"
    oldest = build_stray_error(
        "retry in 950 ms", age=3 * DAY, agent=agent, error_class="rate_limit", tool=None, model="gpt-4o"
    )
    server.store_batches(trace, oldest)

    open_path(page, f"errors?agent={agent}&range=1h")

    cells = get_rows(get_card(page, "1 group")).locator("td")
    expect(cells).to_contain_text(["retry in", "Rate limit", "2", "3 d ago"])
    expect(get_card(page, "Error rate by model").get_by_role("link")).to_have_text(["gpt-4o10% of 20"])


def test_day_bar_agrees_with_its_drill_down_in_a_half_hour_time_zone(page, server, agent):
    midnight = (datetime.now(INDIA_TIME) - timedelta(days=10)).replace(hour=0, minute=0, second=0)
    midnight_age = (datetime.now(UTC) - midnight).total_seconds()
    server.store_batches(*(build_stray_error(agent=agent, age=midnight_age + offset) for offset in (600, -600, -900)))
    open_path(page, f"errors?agent={agent}&range=30d")
    chart = page.get_by_role("img", name="Errors per day")
    chart.scroll_into_view_if_needed()

    bars = chart.evaluate("""(canvas) => {
      const chart = Chart.getChart(canvas);
      return chart.getDatasetMeta(0).data
        .map((bar, index) => ({ count: chart.data.datasets[0].data[index].y, center: bar.getCenterPoint() }))
        .filter((bar) => bar.count);
    }""")
    assert [bar["count"] for bar in bars] == [1, 2]
    chart.click(position=bars[1]["center"])

    expect(get_card(page, "Errors per hour")).to_contain_text("2 errors")


def test_markers_are_labelled_filtered_and_corrected(page, server, agent):
    server.store_batches(build_stray_error(agent=agent, environment=agent))
    for title, age, environment in [("v7", 9 * HOUR, agent), ("v8", HOUR, agent), ("staging only", HOUR, "staging")]:
        server.post("/changes", kind="deploy", title=title, time=format_time_ago(age), environment=environment)
    open_path(page, f"errors?environment={agent}&range=24h")

    expect(page.locator(".marker:not(.crowded)")).to_have_text(["v7", "v8"])
    expect(page.locator(".marker").first).to_have_attribute("title", re.compile(r"v7 \(deploy, "))
    marker_rows = get_rows(get_card(page, "Changes"))
    expect(marker_rows).to_have_text([re.compile("^v8"), re.compile("^v7")])

    get_button(marker_rows.first, "Edit").click()
    get_dialog(page).get_by_label("What changed").fill("v7.1")
    submit_dialog(page, "Save")
    expect(page.locator(".marker")).to_have_text(["v7", "v7.1"])


def test_failed_openinference_call_shows_its_model_after_a_failed_detail_request(page, server, agent):
    trace = Trace(agent)
    parameters = {"openinference.span.kind": "LLM", "llm.invocation_parameters": '{"model": "mistral-large"}'}
    span_id = trace.add_span("ChatCompletion", parameters)
    trace.spans[-1].status.code = trace.spans[-1].status.STATUS_CODE_ERROR
    server.store_traces([trace])
    page.route(f"**/spans/{span_id}", lambda route: route.abort(), times=1)

    with page.expect_event("requestfailed"):
        open_path(page, f"trace/{trace.id}?span={span_id}")

    panel = page.get_by_label("Span details")
    expect(panel.get_by_role("heading", name="Attributes")).to_be_visible()
    expect(panel.locator("dt:text-is('Requested model') + dd")).to_have_text("mistral-large")


def test_run_with_an_unclassified_error_is_listed_with_its_message(page, server, agent):
    trace = build_failing_trace(agent, "ledger is locked")
    trace.errors[0].error_class = trace.errors[0].cause = "unknown"
    server.store_traces([trace])

    open_path(page, f"failures?agent={agent}")

    expect(page.locator("td[data-title='What happened'] .clamp")).to_have_text(["ledger is locked"])


def test_double_sign_in_registers_shortcuts_once_and_a_stale_link_keeps_the_session(open_console, server):
    page = open_console(server.with_role(None))
    page.get_by_label("Token").fill("operator-token")
    page.locator("form").evaluate("(form) => { form.requestSubmit(); form.requestSubmit(); }")
    expect(page.get_by_role("heading", level=1)).to_have_text("Failures")
    page.keyboard.press("j")
    expect(page.locator("main .row-link").first).to_be_focused()

    other_tab = page.context.new_page()
    other_tab.goto(f"{server.url}/ui/#token=expired")
    expect(other_tab.get_by_role("alert")).to_contain_text("still signed in as operator")
    open_path(page, f"conversations/{quote(CONVERSATION_ID, safe='')}")
    expect(page.locator(".turn")).to_have_count(2)
