import re

import pytest

SAMPLE_VALUES = {
    r"DATABASE|POSTGRES": "postgresql://triage:password@database/triage",
    r"SECRET": "whsec_" + "A" * 32,
    r"URL|ENDPOINT|WEBHOOK|HOOK$": "https://service.example.com/path",
    r"": "0123456789abcdef0123456789abcdef",
}


@pytest.fixture
def set_variables(monkeypatch):
    """Gives each variable of a config that has no default a value of the kind that its name suggests."""

    def set_config_variables(text):
        for name, default in re.findall(r"\$\{env:(\w+)(:-)?", text):
            sample = next(value for pattern, value in SAMPLE_VALUES.items() if re.search(pattern, name))
            if default:
                monkeypatch.delenv(name, raising=False)
            else:
                # Two users' tokens must differ.
                monkeypatch.setenv(name, f"{name.lower()}-{sample}" if "TOKEN" in name else sample)

    return set_config_variables
