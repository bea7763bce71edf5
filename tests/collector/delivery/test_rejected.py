import re

import pytest

from collector.delivery.rejected import RejectedStore
from collector.support.metrics import MetricsRegistry


@pytest.fixture
def registry():
    return MetricsRegistry()


def get_lost_file_count(registry, reason):
    return registry.get_sample_value("spantriage_rejected_lost_files_total", {"reason": reason})


def read_first_bytes(directory):
    return sorted(path.read_bytes()[:1] for path in directory.rglob("*") if path.is_file())


def test_a_request_is_stored_under_its_exporter_id_with_owner_only_permissions(tmp_path, registry):
    path = RejectedStore(tmp_path / "rejected", 1 << 20, registry).store_request("otlp/../eu", "logs", b"payload")

    assert path.parent.parent == tmp_path / "rejected"
    assert re.fullmatch(r"\d{8}T\d+Z-1\.logs\.pb", path.name)
    assert path.read_bytes() == b"payload"
    assert [entry.stat().st_mode & 0o077 for entry in (path, path.parent, path.parent.parent)] == [0, 0, 0]


def test_the_oldest_files_are_evicted_first_across_exporters_and_restarts(tmp_path, caplog, registry):
    store = RejectedStore(tmp_path, 30_000, registry)
    for exporter, byte in (("z", b"a"), ("y", b"b"), ("z", b"c")):
        store.store_request(exporter, "traces", byte * 10_000)
    assert read_first_bytes(tmp_path) == [b"a", b"b", b"c"]

    RejectedStore(tmp_path, 30_000, registry).store_request("y", "traces", b"d" * 10_000)

    assert read_first_bytes(tmp_path) == [b"b", b"c", b"d"]
    assert get_lost_file_count(registry, "evicted") == 1
    assert "deleting the oldest files" in caplog.text


def test_externally_deleted_files_do_not_count_toward_max_bytes(tmp_path, registry):
    store = RejectedStore(tmp_path, 20_000, registry)
    store.store_request("otlp", "traces", b"a" * 10_000)
    store.store_request("otlp", "traces", b"b" * 10_000).unlink()

    store.store_request("otlp", "traces", b"c" * 10_000)

    assert read_first_bytes(tmp_path) == [b"a", b"c"]


def test_a_failed_write_is_logged_and_counted(tmp_path, caplog, registry):
    (tmp_path / "otlp").write_text("not a directory")

    assert RejectedStore(tmp_path, 1 << 20, registry).store_request("otlp", "traces", b"payload") is None
    assert get_lost_file_count(registry, "write_failed") == 1
    assert "cannot store a rejected request" in caplog.text
