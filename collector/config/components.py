"""Loads the component classes that a config names and parses their options, collecting every error."""

import copy
import re
from collections.abc import Callable
from functools import cache, partial, reduce
from importlib.metadata import EntryPoint, entry_points
from operator import getitem
from typing import Any, Literal

from collector.config import collector_keys
from collector.config.document import Document, KeyPath
from collector.config.model import Component
from collector.config.receiver import OtlpReceiverOptions
from collector.options import ConfigError
from collector.support.option_parser import (
    UnknownKeyError,
    collect_errors,
    parse_options,
    require_mapping,
    suggest_name,
)

type PluginKind = Literal["processors", "exporters", "evaluators"]

_COMPONENT_ID = re.compile(r"[a-zA-Z][0-9a-zA-Z_]{0,62}(/[^\s\x00-\x1f\x7f]{1,1024})?")


def get_component_type(component_id: str) -> str:
    return component_id.partition("/")[0]


def _list_entry_points(kind: PluginKind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"spantriage.{kind}")}


class SectionReader:
    """Reads the sections of one document. On an error, a method appends it to `errors` and returns None or {}."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.errors: list[ConfigError] = []
        self.notices: list[str] = []
        self._list_entry_points = cache(_list_entry_points)

    def add_error(self, path: KeyPath, message: str) -> None:
        self.errors.append(ConfigError(path, message))

    def add_notice(self, path: KeyPath, message: str) -> None:
        if (text := self.document.format_message(path, message)) not in self.notices:
            self.notices.append(text)

    def get_mapping(self, *path: str) -> dict[str, Any]:
        raw = self.get_mapping(*path[:-1]).get(path[-1]) if path else self.document.root
        with collect_errors(self.errors, *path):
            return dict(require_mapping(raw))
        return {}

    def parse_section[T](self, parse: Callable[[Any], T], raw: Any, path: KeyPath) -> T | None:
        """Call `parse` on `raw`, ignoring the keys that only a Collector needs."""
        self._check_variables(path)
        errors: list[ConfigError] = []
        with collect_errors(errors, *path):
            return parse(raw)
        pruned = copy.deepcopy(raw)
        for error in errors:
            if isinstance(error, UnknownKeyError) and (reason := collector_keys.get_ignore_reason(error.path)):
                self.add_notice(error.path, f"ignored; {reason}")
                *parents, key = error.path[len(path) :]
                del reduce(getitem, parents, pruned)[key]
        if pruned != raw:
            return self.parse_section(parse, pruned, path)
        for error in errors:
            unset_hint = "".join(
                f" ({name} is not set)"
                for variable_path, name in self.document.unset_variables
                if variable_path == error.path
            )
            unbraced_hint = (
                " (a variable is ${env:NAME}, not $NAME)" if error.path in self.document.unbraced_paths else ""
            )
            unsupported_reason = isinstance(error, UnknownKeyError) and collector_keys.get_unsupported_reason(
                error.path
            )
            self.add_error(error.path, unsupported_reason or error.message + unset_hint + unbraced_hint)
        return None

    def parse_receiver(self, receiver_id: str, raw: object) -> OtlpReceiverOptions | None:
        path = ("receivers", receiver_id)
        if get_component_type(receiver_id) != "otlp":
            self.add_error(path, f"is not supported, as the only receiver is otlp; {collector_keys.USE_COLLECTOR_HINT}")
            return None
        return self.parse_section(partial(parse_options, OtlpReceiverOptions), raw, path)

    def parse_component(self, kind: PluginKind, component_id: str, raw: object) -> Component | None:
        path = (kind, component_id)
        factory = self.load_factory(kind, component_id)
        if factory is None:
            return None
        parse = factory.parse_options if kind == "processors" else partial(parse_options, factory.Options)
        error_count = len(self.errors)
        options = self.parse_section(parse, raw, path)
        return Component(component_id, factory, options) if len(self.errors) == error_count else None

    def load_factory(self, kind: PluginKind, component_id: str) -> Any:
        path, name = (kind, component_id), get_component_type(component_id)
        installed = self._list_entry_points(kind)
        if not _COMPONENT_ID.fullmatch(component_id):
            self.add_error(path, "must be a type, or type/name with no spaces")
        elif name not in installed:
            label = (
                "installed evaluators"
                if kind == "evaluators"
                else f"{collector_keys.USE_COLLECTOR_HINT}. Installed {kind}"
            )
            hint = collector_keys.REPLACED_COMPONENTS.get(kind, {}).get(name) or suggest_name(
                name, sorted(installed), label
            )
            self.add_error(path, f"spantriage has no such {kind[:-1]}; {hint}")
        else:
            try:
                return installed[name].load()
            except Exception as error:
                self.add_error(path, f"{installed[name].value} cannot be loaded: {type(error).__name__}: {error}")
        return None

    def raise_errors(self) -> None:
        if self.errors:
            raise self.document.create_user_error(self.errors)

    def _check_variables(self, section: KeyPath) -> None:
        for path, name in self.document.unset_variables:
            if path[: len(section)] == section:
                self.add_notice(path, f"{name} is not set, so it expands to an empty string")
        for path in self.document.unbraced_paths:
            if path[: len(section)] == section:
                self.add_notice(path, "$NAME is not expanded; a variable is ${env:NAME}")
