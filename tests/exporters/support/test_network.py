import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from exporters.support.http import parse_retry_after
from exporters.support.proxy import get_proxy_url

SERVER_DATE = "Mon, 04 Jan 2027 10:00:00 GMT"
RETRY_AFTER_CASES = {"2": 2, "0.5": 0.5, "Mon, 04 Jan 2027 10:01:00 GMT": 60, "Mon Jan  4 09:00:00 2027": 0}
PROXY_CASES = {
    "https://backend.test": "http://proxy.test:3128",
    "http://backend.test": None,
    "https://a.inside.test:4317": None,
    "https://localhost:4317": None,
    "https://127.0.0.2": None,
    "https://[::1]:4317": None,
}


@pytest.mark.parametrize(
    ("header", "expected_seconds"), [*RETRY_AFTER_CASES.items(), *((invalid, None) for invalid in ("", "-1", "nan"))]
)
def test_parse_retry_after(header, expected_seconds):
    assert parse_retry_after(header, SERVER_DATE) == expected_seconds


@pytest.mark.parametrize(("url", "expected_proxy"), PROXY_CASES.items())
def test_get_proxy_url(monkeypatch, url, expected_proxy):
    for name, value in {"https_proxy": "proxy.test:3128", "http_proxy": "", "no_proxy": ".inside.test"}.items():
        monkeypatch.setenv(name, value)

    assert get_proxy_url(urlsplit(url)) == expected_proxy


NO_PROXY_CASES = [
    ("*", "https://backend.test", True),
    ("10.0.0.0/8", "https://10.1.2.3:4317", True),
    ("10.0.0.0/8", "https://11.1.2.3", False),
    ("10.0.0.0/8", "https://backend.test", False),
    ("fd00::/8", "https://[fd00::5]", True),
    ("fd00:0::5", "https://[fd00::5]:4317", True),
    ("[fd00::5]:4317", "https://[fd00::5]:4317", True),
    ("[fd00::5]:4318", "https://[fd00::5]:4317", False),
    ("10.1.2.3:443", "https://10.1.2.3", True),
    ("2.3", "https://10.1.2.3", False),
    ("*.inside.test", "https://a.b.inside.test", True),
    ("*.inside.test", "https://inside.test", False),
    (".inside.test", "https://inside.test", False),
    ("inside.test", "https://inside.test", True),
    ("other.test, INSIDE.test ,", "https://a.inside.test", True),
    ("inside.test", "https://notinside.test", False),
    ("inside.test:4317", "https://inside.test:4318", False),
    ("bücher.test", "https://xn--bcher-kva.test", True),
    (",:443,", "https://backend.test", False),
]


@pytest.mark.parametrize(("no_proxy", "url", "expected_bypass"), NO_PROXY_CASES)
def test_no_proxy_matches_as_in_go(monkeypatch, no_proxy, url, expected_bypass):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)

    assert (get_proxy_url(urlsplit(url)) is None) == expected_bypass


def test_exporters_load_no_transport_until_they_start():
    program = "import sys, exporters.otlp, exporters.webhook, exporters.file, exporters.debug; print(*sys.modules)"

    loaded_modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()

    assert not {"aiohttp", "grpc", "h2", "prometheus_client", "google.protobuf"} & set(loaded_modules)
