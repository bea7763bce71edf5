"""Each config in the manual is valid, and each relative link resolves."""

import re
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt

from collector.config import load_config
from collector.errors import UserError
from tests.support.project import ROOT
from tests.support.sidecar import PROCESSORS, merge_config

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")])


def parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


CONFIGS = {
    f"{page.relative_to(ROOT)}:{token.map[0] + 1}": token.content
    for page in PAGES
    for token in parse_page(page)
    if token.type == "fence" and token.info.strip() == "yaml"
}


def complete_config(text):
    """Add a pipeline that lists every component of a fragment, since only listed components are validated."""
    fragment = yaml.safe_load(text)
    if "pipelines" in (fragment.get("service") or {}) and "receivers" in fragment:
        return text
    defaults = {"receivers": {"otlp": None}, "processors": dict.fromkeys(PROCESSORS), "exporters": {"debug": None}}
    config = merge_config(defaults, fragment)
    traces = {section: list(config[section]) for section in ("receivers", "processors", "exporters")}
    return yaml.safe_dump(merge_config({"service": {"pipelines": {"traces": traces}}}, config))


@pytest.fixture
def load_yaml_block(tmp_path, set_variables):
    def load_block(text):
        set_variables(text)
        (tmp_path / "config.yaml").write_text(complete_config(text))
        return load_config(tmp_path / "config.yaml")

    return load_block


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS.keys())
def test_a_config_in_the_docs_is_valid(load_yaml_block, text):
    assert load_yaml_block(text).pipelines


@pytest.mark.parametrize("section", ["exporters: {triage: {nonsense: 1}}", "processors: {detectors: {nonsense: }}"])
def test_an_invalid_fragment_is_rejected(load_yaml_block, section):
    with pytest.raises(UserError, match="nonsense"):
        load_yaml_block(section)


def list_relative_links(page):
    inline = [child for token in parse_page(page) for child in token.children or ()]
    targets = [urlsplit(target) for token in inline if (target := token.attrs.get("href") or token.attrs.get("src"))]
    return [target for target in targets if not target.scheme]


def list_anchors(page):
    """Derive heading anchors as GitHub does."""
    tokens = parse_page(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_resolvable(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert [link.geturl() for link in list_relative_links(page) if not is_resolvable(page, link)] == []
