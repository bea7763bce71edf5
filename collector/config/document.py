"""Reads a YAML file into plain values, expanding environment variables and recording the line of every key."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from collector.errors import UserError
from collector.options import ConfigError
from collector.support.option_values import resolve_scalar

type KeyPath = tuple[str | int, ...]

_MAX_BYTES = 1024 * 1024
_MAX_VALUES = 100_000
_REFERENCE = re.compile(r"\$\$|\$\{([^}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>.*))?", re.ASCII | re.DOTALL)
_UNBRACED = re.compile(r"(?<![\w$])\$[A-Z][A-Z0-9_]+\b")
_NO_BREAK_SPACE = "contains a no-break space (U+00A0), often copied from a web page; replace it with a space"
_YAML_TAG = "tag:yaml.org,2002:"


@dataclass
class Document:
    name: str
    root: object = None
    errors: list[ConfigError] = field(default_factory=list)
    """Errors in keys and variables. They are reported only if their section is used."""
    unset_variables: list[tuple[KeyPath, str]] = field(default_factory=list)
    """The path and name of each variable that has no value and no default."""
    unbraced_paths: list[KeyPath] = field(default_factory=list)
    """The paths that contain `$NAME`, which a shell and older Collectors would expand."""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    from_environment: dict[KeyPath, str] = field(default_factory=dict, repr=False)

    def format_message(self, path: KeyPath, message: str) -> str:
        """Return `line 12, a.b: message`, with any value from the environment redacted."""
        if environment_value := self.from_environment.get(path):
            message = re.sub(rf"(?<![\w.]){re.escape(environment_value)}(?!\w)", "(from the environment)", message)
        line = self.get_line_number(path)
        keys = "".join(f"[{part}]" if isinstance(part, int) else f".{_sanitize_key(part)}" for part in path)
        location = ", ".join(filter(None, [f"line {line}" if line else "", keys.removeprefix(".")]))
        return f"{location}: {message}" if location else message

    def get_line_number(self, path: KeyPath) -> int:
        """Return the line of the key or of its nearest ancestor in the file, or 0."""
        return next((self.lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.lines), 0)

    def create_user_error(self, errors: Iterable[ConfigError]) -> UserError:
        sorted_errors = sorted(errors, key=lambda error: self.get_line_number(error.path))
        problems = list(dict.fromkeys(self.format_message(error.path, error.message) for error in sorted_errors))
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        return UserError("\n  ".join([f"{self.name} has {count}:", *problems]))


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise UserError(f"{path} exceeds the config file size limit of {_MAX_BYTES:,} bytes")
    return parse_document(str(path), content)


def parse_document(name: str, content: bytes) -> Document:
    document = Document(name)
    try:
        node = yaml.compose(content, yaml.SafeLoader)
        document.root = _NodeReader(document).read_node(node, ()) if node else None
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{name} is not valid YAML:\n  {_describe_syntax_error(error)}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UserError(f"{name}, line {line}: a character is not allowed; save the file as UTF-8 text") from None
    except ValueError, OverflowError:
        raise UserError(f"{name} is not valid YAML: an escape or a number is out of range") from None
    except RecursionError:
        raise UserError(f"{name} is nested too deeply, or has an alias that contains itself") from None
    return document


def _sanitize_key(key: str) -> str:
    """Truncate `key` to its name: the remainder of `token:abc` or `token=abc` may be a secret."""
    name = re.split(r"[^\w./-]", key, maxsplit=1)[0][:64]
    return name if name == key else f"{name}…"


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message quotes the source line, which may contain a secret."""
    problem = error.problem or "cannot be read"
    if "'\\t'" in problem:
        problem = "found a tab; indent with spaces"
    elif "'`'" in problem:
        problem = "found a backtick; remove the Markdown fence around the config"
    elif "flow" in (error.context or "") and problem.endswith("'{'"):
        problem = 'inside { } or [ ], a variable needs quotes: "${env:NAME}"'
    elif problem == "but found another document":
        problem = "a second document starts here, and a config has one"
    else:
        problem = re.sub(r""" ?(?:'(?![,:}\]]'|<[a-z ]+>')[^ ]+'|"[^ ]+")""", "", problem)
        if error.context and error.context_mark:
            context = re.sub(r" '.*'", "", error.context)
            problem += f" ({context} from line {error.context_mark.line + 1})"
    mark = error.problem_mark
    if mark and mark.buffer and "\xa0" in "".join(mark.buffer.splitlines()[mark.line : mark.line + 1]):
        problem = _NO_BREAK_SPACE
    return f"line {mark.line + 1}, column {mark.column + 1}: {problem}" if mark else problem


class _NodeReader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._value_count = 0

    def read_node(self, node: yaml.Node, path: KeyPath) -> object:
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise UserError(f"{self._document.name} has more than {_MAX_VALUES:,} values after alias expansion")
        if not node.tag.startswith(_YAML_TAG):
            self._add_error(path, "starts with !, which YAML reads as a tag; put the value in quotes")
        if isinstance(node, yaml.MappingNode):
            return {key: self._read_child(*pair, (*path, key)) for key, pair in self._collect_pairs(node, path).items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._read_child(item, item, (*path, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return self._read_scalar(node, path)

    def _read_child(self, position_node: yaml.Node, node: yaml.Node, path: KeyPath) -> object:
        self._document.lines[path] = position_node.start_mark.line + 1
        return self.read_node(node, path)

    def _collect_pairs(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        explicit: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if key.tag == f"{_YAML_TAG}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(self.read_node(source, path), dict):
                        merged = self._collect_pairs(source, path) | merged
                    else:
                        self._add_error(path, "<< takes a mapping or a list of them")
            elif not isinstance(key, yaml.ScalarNode):
                self._add_error(path, "has a key that is not a name; put a value that starts with { or [ in quotes")
            else:
                if "\xa0" in key.value:
                    self._add_error((*path, key.value), _NO_BREAK_SPACE)
                if key.value in explicit:
                    first_line = explicit[key.value][0].start_mark.line + 1
                    self._add_error((*path, key.value), f"is set twice, first on line {first_line}")
                explicit[key.value] = (key, value)
        return merged | explicit

    def _read_scalar(self, node: yaml.ScalarNode, path: KeyPath) -> object:
        if node.tag == f"{_YAML_TAG}null":
            return None
        if not node.style and "\xa0" in node.value:
            self._add_error(path, _NO_BREAK_SPACE)
        if _UNBRACED.search(node.value):
            self._document.unbraced_paths.append(path)
        text = _REFERENCE.sub(lambda match: self._expand_reference(match[1], path), node.value)
        if re.search("[\ud800-\udfff]", text):
            self._add_error(path, "is not valid Unicode text")
        is_variable = node.value.startswith("${") and _REFERENCE.fullmatch(node.value)
        return resolve_scalar(text) if is_variable or not node.style else text

    def _expand_reference(self, reference: str | None, path: KeyPath) -> str:
        if reference is None:
            return "$"
        variable = _VARIABLE.fullmatch(reference)
        if not variable:
            self._add_error(path, "only ${env:NAME} and ${env:NAME:-default} are expanded; write $$ for a literal $")
            return ""
        if (value := os.environ.get(variable["name"])) is not None:
            self._document.from_environment[path] = value
            return value
        if variable["default"] is None:
            self._document.unset_variables.append((path, variable["name"]))
        return variable["default"] or ""

    def _add_error(self, path: KeyPath, message: str) -> None:
        self._document.errors.append(ConfigError(path, message))
