"""The OpenAPI description of the operations, drawn from the same types that check and write their bodies."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from lshknn import limits
from lshknn.names import NAME_PATTERN
from lshknn.operations.base import BASE64_PREFERENCE, Operation, reply_adapter
from lshknn_api.problems import PROBLEM_TYPE, Problem

_COUNT = {"type": "integer", "minimum": 1, "maximum": limits.K}
_PARAMETERS = {
    "name": {"description": "The collection, or an alias.", "schema": {"type": "string", "pattern": NAME_PATTERN}},
    "type": {"description": "Any text, which the reply repeats.", "schema": {"type": "string", "minLength": 1}},
    "k1": {"description": "Candidates; 99 by default.", "schema": _COUNT},
    "k2": {"description": "Results; 10 by default.", "schema": _COUNT},
    "pretty": {"description": "Accepted, with no effect.", "schema": {"type": "string"}},
    "id": {"description": "The item, percent-encoded.", "schema": {"type": "string", "minLength": 1}},
}
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": f"`{BASE64_PREFERENCE}` gets any vectors in the reply as base64.",
    "schema": {"type": "string"},
}
_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "The key is read-only; or a foreign Host or Origin, on a service without a key.",
    404: "No such collection, item or model.",
    409: "The request contradicts what is stored.",
    413: "The body or the batch is too large.",
    422: "An argument is wrong. Nothing was changed.",
    429: "Overloaded. Nothing was changed: send it again after Retry-After seconds.",
    503: "The store cannot be used just now.",
}
SECURITY: list[dict[str, list[str]]] = [{"bearer": []}, {"basic": []}, {}]


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The description of these replies."""
    content = {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    retry = {"headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}}}
    return {
        str(status): {"description": _PROBLEMS[status], "content": content, **(retry if status == 429 else {})}
        for status in statuses
    }


def describe(document: dict[str, Any], operations: Sequence[type[Operation[Any]]]) -> None:
    """Add the operations to an OpenAPI document."""
    with_body = [kind for kind in operations if kind.route.method not in ("GET", "DELETE")]
    adapters: list[Any] = [(Problem, "serialization", TypeAdapter(Problem))]
    adapters += [(kind, "validation", TypeAdapter(kind)) for kind in with_body]
    adapters += [(kind, "serialization", reply_adapter(kind)) for kind in operations]
    schemas, definitions = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(definitions["$defs"])
    components["securitySchemes"] = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}

    for kind in operations:
        route, description = kind.route, inspect.getdoc(kind) or ""
        in_path = re.findall(r"{(\w+)}", route.path)
        entry: dict[str, Any] = {
            "operationId": kind.__name__,
            "summary": re.sub(r"(?<=.)([A-Z])", r" \1", kind.__name__).capitalize(),
            "description": description,
            "parameters": [
                *({"name": key, "in": "path", "required": True, **_PARAMETERS[key]} for key in in_path),
                *({"name": key, "in": "query", **_PARAMETERS[key]} for key in route.query),
                _PREFER,
            ],
            "responses": {
                "200": {
                    "description": "Done.",
                    "content": {"application/json": {"schema": schemas[kind, "serialization"]}},
                },
                **problems(*_PROBLEMS),
            },
            "security": SECURITY,
        }
        if kind in with_body:
            entry["requestBody"] = {"content": {"application/json": {"schema": schemas[kind, "validation"]}}}
            if "id" in in_path:
                body = components["schemas"][kind.__name__]
                del body["properties"]["id"]
                body["required"].remove("id")
        document["paths"].setdefault(route.path, {})[route.method.lower()] = entry
