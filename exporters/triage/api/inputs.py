"""Parses a request into the types that an operation declares."""

from difflib import get_close_matches
from typing import Any

import msgspec
from aiohttp import web
from msgspec import inspect

from exporters.triage.api.operations import Operation
from exporters.triage.store.exceptions import InvalidInputError, NotFoundError


async def read_inputs(request: web.Request, operation: Operation) -> dict[str, Any]:
    inputs = {}
    try:
        for name, annotation in operation.inputs.items():
            if name == "query":
                inputs[name] = _parse_query(request, annotation)
            elif name == "body":
                inputs[name] = msgspec.json.decode((await request.read()).strip() or b"{}", type=annotation)
            else:
                inputs[name] = _parse_path_parameter(request, name, annotation)
    except msgspec.DecodeError as error:
        raise InvalidInputError(str(error).replace("`$.", "`")) from None
    except UnicodeError, RecursionError, web.RequestPayloadError:
        raise InvalidInputError("The request is not valid JSON in UTF-8.") from None
    return inputs


def _get_query_fields(annotation: Any) -> dict[str, inspect.Field]:
    info = inspect.type_info(annotation)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: field for field in info.fields}


def _parse_query(request: web.Request, annotation: Any) -> Any:
    fields = _get_query_fields(annotation)
    values: dict[str, object] = {}
    for name in request.query:
        if name not in fields:
            hint = "".join(f" Did you mean `{match}`?" for match in get_close_matches(name, fields, 1))
            raise InvalidInputError(f"`{_require_utf8(name)}` is not a parameter of this operation.{hint}")
        raw_values = [_require_utf8(value) for value in request.query.getall(name)]
        if fields[name].default_factory is list:
            values[name] = raw_values
        elif len(raw_values) > 1:
            raise InvalidInputError(f"`{name}` is given more than once: expected 1 value, got {len(raw_values)}.")
        else:
            values[name] = raw_values[0]
    return msgspec.convert(values, annotation, strict=False)


def _parse_path_parameter(request: web.Request, name: str, annotation: Any) -> Any:
    try:
        return msgspec.convert(_require_utf8(request.match_info[name]), annotation, strict=False)
    except msgspec.ValidationError:
        raise NotFoundError(name.removesuffix("_id")) from None


def _require_utf8(text: str) -> str:
    """Return `text`, or raise `UnicodeError` if the URL contained bytes that are not UTF-8."""
    return text.encode().decode()
