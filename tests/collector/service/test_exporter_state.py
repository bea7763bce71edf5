from contextlib import closing

import pytest
import yaml

from collector.config import load_config
from collector.service.exporter_state import prepare_exporter_state
from collector.service.storage import Storage, encode_file_name

FIRST, SECOND, THIRD = ({"endpoint": f"https://{host}.test:4317"} for host in ("first", "second", "third"))


def start_with_exporters(directory, exporters):
    """Create missing state as the service does. Return the id that created each exporter's state."""
    pipelines = {"traces": {"receivers": ["otlp"], "exporters": [*exporters]}}
    document = {
        "receivers": {"otlp": {"protocols": {"grpc": None}}},
        "exporters": exporters,
        "service": {"storage": {"directory": str(directory / "storage")}, "pipelines": pipelines},
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(document))
    config, creator_ids = load_config(directory / "config.yaml"), {}
    with closing(Storage(config.service.storage, ["traces"])) as storage:
        prepare_exporter_state(storage, config)
        for exporter_id in exporters:
            paths = [
                storage.ensure_directory("exporters", exporter_id) / "state",
                storage.ensure_directory("rejected", exporter_id) / "state",
                storage.ensure_directory("pipelines", "traces") / f"{encode_file_name(exporter_id)}.cursor",
            ]
            for path in paths:
                if not path.exists():
                    path.write_text(exporter_id)
            (creator_ids[exporter_id],) = {path.read_text() for path in paths}
    return creator_ids


CASES = {
    "a webhook": ([{"webhook": FIRST}, {"webhook/oncall": FIRST}], {"webhook/oncall": "webhook"}),
    "the triage store": ([{"triage": None}, {"triage/main": None}], {"triage/main": "triage"}),
    "another protocol and endpoint": ([{"otlp": FIRST}, {"otlp_http": SECOND}], {"otlp_http": "otlp"}),
    "another type": ([{"otlp": FIRST}, {"webhook": FIRST}], {"webhook": "webhook"}),
    "a backend added after a rename": (
        [{"otlp": FIRST}, {"otlp/a": FIRST}, {"otlp/a": FIRST, "otlp/b": SECOND}],
        {"otlp/a": "otlp", "otlp/b": "otlp/b"},
    ),
    "a backend added with a rename": (
        [{"otlp": FIRST}, {"otlp/a": SECOND, "otlp/b": FIRST}],
        {"otlp/a": "otlp/a", "otlp/b": "otlp"},
    ),
    "a backend added after a removal": (
        [{"otlp": FIRST, "debug": None}, {"debug": None}, {"otlp/b": SECOND}],
        {"otlp/b": "otlp/b"},
    ),
    "two renames in another order": (
        [{"otlp/a": FIRST, "otlp/b": SECOND}, {"otlp/c": SECOND, "otlp/d": FIRST}],
        {"otlp/c": "otlp/b", "otlp/d": "otlp/a"},
    ),
    "an ambiguous replacement": (
        [{"otlp": FIRST}, {"otlp/a": SECOND, "otlp/b": THIRD}],
        {"otlp/a": "otlp/a", "otlp/b": "otlp/b"},
    ),
    "a restored exporter": (
        [{"otlp/a": FIRST, "otlp/b": SECOND}, {"otlp/b": SECOND}, {"otlp/a": FIRST}],
        {"otlp/a": "otlp/a"},
    ),
}


@pytest.mark.parametrize(("configs", "expected_creator_ids"), CASES.values(), ids=CASES.keys())
def test_state_follows_a_rename_and_nothing_else(tmp_path, configs, expected_creator_ids):
    results = [start_with_exporters(tmp_path, exporters) for exporters in configs]

    assert results[-1] == expected_creator_ids


def test_storage_without_a_manifest_is_matched_by_its_cursors(tmp_path):
    start_with_exporters(tmp_path, {"otlp": FIRST})
    (tmp_path / "storage/exporters.json").unlink()

    assert start_with_exporters(tmp_path, {"otlp/new": FIRST}) == {"otlp/new": "otlp"}
