"""A smoke test of the console in Firefox, through its Marionette protocol."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.exporters.triage.console.shop_history import TRACE_ID, serve_shop_history
from tests.support.sidecar import wait_until

TIMEOUT_SECONDS = 120
ELEMENT_TIMEOUT_MS = 60_000
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}
ENTER_KEY = "\ue007"


class Marionette:
    """Each message is JSON, prefixed with its length in bytes and a colon."""

    def __init__(self, stream):
        self._stream = stream
        self._read_message()
        self.send_command("WebDriver:NewSession", timeouts={"implicit": ELEMENT_TIMEOUT_MS})

    def send_command(self, name, **parameters):
        message = json.dumps([0, 1, name, parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, error
        return result

    def find_element(self, xpath):
        """Wait for a match of `xpath`, and return its element id."""
        (element_id,) = self.send_command("WebDriver:FindElement", using="xpath", value=xpath)["value"].values()
        return element_id

    def click_element(self, xpath):
        self.send_command("WebDriver:ElementClick", id=self.find_element(xpath))

    def type_text(self, xpath, text):
        self.send_command("WebDriver:ElementSendKeys", id=self.find_element(xpath), text=text)

    def _read_message(self):
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        return json.loads(self._stream.read(int(length)))


@pytest.fixture
def firefox(tmp_path):
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("Firefox is not installed (on Debian: apt-get install firefox-esr)")
    profile_directory = tmp_path / "profile"
    profile_directory.mkdir()
    (profile_directory / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    )
    port_file = profile_directory / "MarionetteActivePort"
    command = [executable, "--headless", "--marionette", "--no-remote", "--profile", profile_directory]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(tmp_path)}) as process:
        try:
            wait_until(lambda: port_file.exists() and port_file.read_text(), TIMEOUT_SECONDS)
            address = ("127.0.0.1", int(port_file.read_text()))
            with socket.create_connection(address, TIMEOUT_SECONDS) as connection, connection.makefile("rwb") as stream:
                yield Marionette(stream)
        finally:
            process.kill()


def test_user_signs_in_searches_labels_a_run_and_opens_each_page(firefox, tmp_path):
    with serve_shop_history(tmp_path) as server:
        firefox.send_command("WebDriver:Navigate", url=f"{server.url}/ui/")
        firefox.type_text("//input[@type='password']", server.token + ENTER_KEY)
        firefox.find_element("//h1[.='Failures']")
        firefox.type_text("//input[@type='search']", "kettle" + ENTER_KEY)
        firefox.find_element("//h1[.='Runs']")
        firefox.click_element("//a[contains(., 'My kettle arrived broken')]")
        firefox.find_element("//p[.='I have emailed your return label.']")
        firefox.click_element("//button[.='Succeeded']")
        firefox.find_element("//button[.='Succeeded'][@aria-pressed='true']")
        firefox.click_element("//a[.='Answer']")
        firefox.find_element("//*[@role='treeitem'][@aria-selected='true'][contains(., 'chat gpt-4o')]")

        for title in ["Errors", "Findings", "Incidents", "Agents", "Conversations", "Spans", "Mutes"]:
            firefox.click_element(f"//nav/a[.='{title}']")
            firefox.find_element(f"//main[.//h1[.='{title}']]//tbody/tr")

        assert server.get(f"/runs/{TRACE_ID}")["runs"][0]["label"] == "succeeded"
