"""The OpenAPI 3.1 document, generated from the types that validate requests."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

from msgspec import json

from exporters.triage.api.errors import ErrorBody
from exporters.triage.api.operations import OPERATIONS, Operation

Schema = dict[str, Any]
REF_TEMPLATE = "#/components/schemas/{name}"


def build_openapi_document() -> Schema:
    types = [
        ErrorBody,
        *(annotation for operation in OPERATIONS for annotation in _get_operation_types(operation).values()),
    ]
    (error_schema, *schemas), components = json.schema_components(types, ref_template=REF_TEMPLATE)
    remaining = iter(schemas)
    paths: defaultdict[str, Schema] = defaultdict(dict)
    for operation in OPERATIONS:
        operation_schemas = {name: next(remaining) for name in _get_operation_types(operation)}
        paths[operation.path][operation.method.lower()] = _describe_operation(
            operation, operation_schemas, components, error_schema
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "spantriage", "version": version("spantriage")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _get_operation_types(operation: Operation) -> dict[str, Any]:
    return {**operation.inputs, "return": operation.types["return"]}


def _describe_operation(
    operation: Operation, schemas: dict[str, Schema], components: dict[str, Schema], error_schema: Schema
) -> Schema:
    def resolve_schema(name: str) -> Schema:
        return components[schemas[name]["$ref"].rpartition("/")[2]]

    path_names = [name for name in operation.inputs if name not in ("query", "body")]
    parameters = [{"name": name, "in": "path", "required": True, "schema": schemas[name]} for name in path_names]
    if "query" in schemas:
        fields = resolve_schema("query")["properties"].items()
        parameters += [{"name": name, "in": "query", "schema": _remove_null(schema)} for name, schema in fields]
    error_descriptions = {
        "400": "The input is invalid",
        "401": "The token is missing or invalid",
        "503": "The database is unavailable",
    }
    if operation.role != "viewer":
        error_descriptions["403"] = "The caller's role is insufficient"
    if path_names:
        error_descriptions["404"] = "There is no such record"
    if operation.method == "POST" and operation.path.startswith("/incidents"):
        error_descriptions["409"] = "The incident's state does not allow it"
    responses = {"200": {"description": operation.summary, **_build_content(schemas["return"])}}
    responses |= {
        status: {"description": text, **_build_content(error_schema)} for status, text in error_descriptions.items()
    }
    description = {
        "operationId": operation.id,
        "summary": operation.summary,
        "description": f"Requires the role {operation.role} or a higher one.",
        "parameters": parameters,
        "responses": responses,
    }
    if "body" in schemas:
        description["requestBody"] = {
            "required": bool(resolve_schema("body")["required"]),
            **_build_content(schemas["body"]),
        }
    return description


def _remove_null(schema: Schema) -> Schema:
    """Remove null from a query parameter's schema: a filter is either present or omitted."""
    keywords = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    return keywords | (choices[0] if len(choices) == 1 else {"anyOf": choices} if choices else {})


def _build_content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
