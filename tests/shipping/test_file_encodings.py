"""The whole command gives the same result for files as editors and shells save them."""

import json
import re

import pytest

from collector.cli import main
from tests.support.recordings import load_recordings

CONFIG = "processors:\n  recovered_marker:\n    slow_threshold: 1ms\n"
ENCODINGS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last line end": lambda text: text.strip().encode(),
    "as PowerShell redirects it": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
JSON_VARIANTS = {
    "pretty-printed": lambda text: "\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines()),
    "upper-case ids": lambda text: re.sub(r'(?<=Id":) ?"[0-9a-f]+"', lambda match: match[0].upper(), text),
}


@pytest.fixture(scope="module")
def spans():
    recording = load_recordings()["pydantic_ai/tool_retry_recovered"]
    return "".join(json.dumps(json.loads(bytes(request))) + "\n" for request in recording.requests)


@pytest.fixture
def analyze(tmp_path, capsys):
    def analyze_files(config, spans):
        files = tmp_path / "config.yaml", tmp_path / "spans.jsonl"
        for file, content in zip(files, (config, spans), strict=True):
            file.write_bytes(content)
        assert main(["analyze", "--format", "json", "--config", *map(str, files)]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return analyze_files


@pytest.fixture
def expected_records(analyze, spans):
    records = analyze(CONFIG.encode(), spans.encode())
    assert (records[0]["verdict"], records[0]["slow"]) == ("recovered", True)
    return records


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS.keys())
def test_encodings(analyze, spans, expected_records, encode):
    assert analyze(encode(CONFIG), encode(spans)) == expected_records


@pytest.mark.parametrize("reformat", JSON_VARIANTS.values(), ids=JSON_VARIANTS.keys())
def test_json_variants(analyze, spans, expected_records, reformat):
    assert reformat(spans) != spans
    assert analyze(CONFIG.encode(), reformat(spans).encode()) == expected_records
