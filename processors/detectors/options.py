"""Parses the `detectors` config section into default options and per-agent overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from collector.options import ConfigError, ConfigErrors
from collector.processor import DetectorOptions
from collector.support.option_parser import (
    UnknownKeyError,
    collect_errors,
    parse_options,
    require_mapping,
    suggest_name,
)
from processors.detectors.registry import load_detector_classes

_AGENTS_KEY = "agents"
_IGNORE_TOOLS_KEY = "ignore_tools"

type OptionsByDetector = dict[str, DetectorOptions]


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """The options that apply to every detector."""

    ignore_tools: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DetectorsOptions:
    defaults: OptionsByDetector
    agents: dict[str, OptionsByDetector]
    """By agent name; contains only the detectors that the agent overrides."""
    shared: SharedOptions = SharedOptions()
    agent_shared: dict[str, SharedOptions] = field(default_factory=dict)


def parse_detectors_options(raw: object) -> DetectorsOptions:
    """Parse `raw` or raise `ConfigErrors`. Overrides are under `agents.NAME.DETECTOR` or `DETECTOR.agents.NAME`."""
    sections, errors = require_mapping(raw), list[ConfigError]()
    shared = SharedOptions()
    with collect_errors(errors):
        shared = _parse_shared_options(sections, shared)
    options = DetectorsOptions({}, {}, shared)

    def add_override(agent: str, name: str, section: object) -> None:
        overrides = options.agents.setdefault(agent, {})
        base = overrides.get(name) or options.defaults.get(name)
        overrides[name] = parse_options(_get_options_class(name), section, base)

    for name in sorted({*load_detector_classes(), *sections} - {_AGENTS_KEY, _IGNORE_TOOLS_KEY}, key=str):
        with collect_errors(errors, name):
            section = dict(require_mapping(sections.get(name)))
            agent_sections = section.pop(_AGENTS_KEY, None)
            options.defaults[name] = parse_options(_get_options_class(name), section)
            with collect_errors(errors, name, _AGENTS_KEY):
                for agent, override in require_mapping(agent_sections).items():
                    with collect_errors(errors, name, _AGENTS_KEY, agent):
                        add_override(agent, name, override)
    with collect_errors(errors, _AGENTS_KEY):
        for agent, detector_sections in require_mapping(sections.get(_AGENTS_KEY)).items():
            with collect_errors(errors, _AGENTS_KEY, agent):
                for name, override in require_mapping(detector_sections).items():
                    if name != _IGNORE_TOOLS_KEY:
                        with collect_errors(errors, _AGENTS_KEY, agent, name):
                            add_override(agent, name, override)
                options.agent_shared[agent] = _parse_shared_options(require_mapping(detector_sections), shared)
    if errors:
        raise ConfigErrors(errors)
    return options


def _parse_shared_options(sections: Mapping[str, object], base: SharedOptions) -> SharedOptions:
    section = {key: value for key, value in sections.items() if key == _IGNORE_TOOLS_KEY}
    return parse_options(SharedOptions, section, base)


def _get_options_class(name: str) -> type[DetectorOptions]:
    classes = load_detector_classes()
    if name not in classes:
        suggestion = suggest_name(name, [*classes, _AGENTS_KEY, _IGNORE_TOOLS_KEY], "installed detectors")
        raise UnknownKeyError((), f"no such detector; {suggestion}")
    return classes[name].Options
