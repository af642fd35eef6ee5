"""Short searches, answered on the event loop and ahead of FastAPI, whose layers take longer than such a search.

Whatever is not short, or not right, goes on to the ordinary route, which alone reports errors.
"""

import asyncio
import re
import threading
import time

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lshknn.engines.protocol import Engine
from lshknn.operations.search import Search
from lshknn.shortcuts import Shortcuts
from lshknn_api.bodies import declared_size, parse, read_body, send_reply, to_reply

SMALL_BODY = 1 << 17
_PATH = re.compile(Search.route.path.format(name="([^/]+)"))


class FastLane:
    """It stays shut until `warm` is set, as until then even a short search may have to compile."""

    def __init__(self, app: ASGIApp, engine: Engine, warm: threading.Event) -> None:
        self._app, self._engine, self._warm = app, engine, warm
        self._shortcuts = Shortcuts()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("method") == "POST" and not scope["query_string"] and _PATH.fullmatch(scope["path"])
        if not (path and 0 < declared_size(scope) <= SMALL_BODY and self._warm.is_set()):
            await self._app(scope, receive, send)
            return
        scope["operation"], scope["collection"] = "Search", path[1]
        try:
            body = await read_body(receive)
            reply = self._search(path[1], body, scope)
        except ClientDisconnect:
            pass
        except Exception:

            async def receive_again() -> Message:
                return {"type": "http.request", "body": body}

            await self._app(scope, receive_again, send)
        else:
            if scope.get("has_company"):  # all the searches, then all the replies: each finds its code in the caches
                await asyncio.sleep(0)
            await send_reply(send, reply)

    def _search(self, name: str, body: bytes | bytearray, scope: Scope) -> bytes:
        start, options = time.perf_counter(), parse(body)
        vector, where = options.pop("vector", None), options.pop("where", None)
        if (hits := self._shortcuts.search(kind := (name, to_json(options)), vector, where)) is None:
            search = Search.parse({**options, "vector": vector, "where": where})
            hits = search.run(self._engine, name, hurried=True)
            self._shortcuts.keep(kind, where, search.shortcut(self._engine, name, hurried=True))
        return to_reply(Search, hits, scope, start)
