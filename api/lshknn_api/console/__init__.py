"""The web console: static files, which use the same routes as any other client."""

from importlib.resources import files

from starlette.responses import Response
from starlette.routing import Route

FILES = {
    "/": ("index.html", "text/html"),
    "/console.js": ("console.js", "text/javascript"),
    "/map.js": ("map.js", "text/javascript"),
    "/console.css": ("console.css", "text/css"),
}
_HEADERS = {
    # Only pictures may come from elsewhere, as a catalogue links to those of its shop.
    "content-security-policy": "default-src 'self'; img-src data: *; base-uri 'none'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def routes() -> list[Route]:
    return [
        Route(path, Response((files(__name__) / name).read_bytes(), 200, _HEADERS, kind), methods=["GET"])
        for path, (name, kind) in FILES.items()
    ]
