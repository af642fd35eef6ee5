"""/docs: the OpenAPI document as a page.

It runs no script. One from a CDN would share the console's origin, and so could read its key, or use a service that
has none.
"""

from html import escape
from typing import Any

from starlette.responses import HTMLResponse

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
summary { cursor: pointer; padding: .3rem 0 }
table { border-collapse: collapse; width: 100%; margin: .5rem 0 1rem }
td { border-top: 1px solid #8884; padding: .25rem .75rem .25rem 0; vertical-align: top }
"""
_HEADERS = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "maxItems": "at most", "default": "default"}


def page(document: dict[str, Any]) -> HTMLResponse:
    routes = [_route(method, path, entry) for path, item in document["paths"].items() for method, entry in item.items()]
    types = [
        f'<h3 id="{escape(name)}">{escape(name)}</h3>{_fields(schema)}'
        for name, schema in document["components"]["schemas"].items()
    ]
    return HTMLResponse(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>lshknn routes</title><style>{_STYLE}</style>'
        f'<h1>lshknn routes</h1><p>{_text(document["info"])} <a href="openapi.json">openapi.json</a> has the same for'
        f" programs.</p>{''.join(routes)}<h2>Bodies and replies</h2>{''.join(types)}</html>",
        headers=_HEADERS,
    )


def _route(method: str, path: str, entry: dict[str, Any]) -> str:
    rows = [(escape(p["name"]), f"in the {p['in']}", _text(p)) for p in entry.get("parameters", ())]
    parts = ({"body": entry["requestBody"]} if "requestBody" in entry else {}) | entry["responses"]
    for label, part in parts.items():
        rows += [(label, _type(content.get("schema", {})), _text(part)) for content in part["content"].values()]
    title = f"<code><b>{method.upper()}</b> {escape(path)}</code> {escape(entry['summary'])}"
    return f"<details><summary>{title}</summary><p>{_text(entry)}</p>{_table(rows)}</details>"


def _fields(schema: dict[str, Any]) -> str:
    tables = [
        _table(
            [
                (f"<code>{escape(name)}</code>{' (required)' * (name in form.get('required', ()))}", _type(f), _text(f))
                for name, f in form.get("properties", {}).items()
            ]
        )
        for form in schema.get("anyOf", [schema])
    ]
    return f"<p>{_text(schema)}</p>{'<p>or</p>'.join(tables)}"


def _type(schema: dict[str, Any]) -> str:
    if name := escape(schema.get("$ref", "").rpartition("/")[2]):
        text = f'<a href="#{name}">{name}</a>'
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        text = " | ".join(map(_type, choices))
    elif schema.get("items"):
        text = f"[{_type(schema['items'])}]"
    elif schema.get("properties"):
        text = "{" + ", ".join(f"{escape(key)}: {_type(field)}" for key, field in schema["properties"].items()) + "}"
    else:
        text = escape(" | ".join(map(str, schema.get("enum") or [schema.get("const", schema.get("type", "any"))])))
    bounds = ", ".join(f"{word} {schema[key]}" for key, word in _BOUNDS.items() if schema.get(key) is not None)
    return f"{text} <small>({escape(bounds)})</small>" if bounds else text


def _table(rows: list[tuple[str, str, str]]) -> str:
    return f"<table>{''.join('<tr><td>{}<td>{}<td>{}'.format(*row) for row in rows)}</table>"


def _text(entry: dict[str, Any]) -> str:
    parts = escape(entry.get("description", "")).split("`")
    return "".join(f"<code>{part}</code>" if i % 2 else part for i, part in enumerate(parts))
