"""From a request to an operation and back. The work is done in a lane's thread, so none blocks the event loop."""

import contextlib
import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from lshknn.errors import InvalidInput
from lshknn.local import Local
from lshknn.names import check_name
from lshknn.operations.base import Operation
from lshknn_api.bodies import declared_size, parse, read_body, send_reply, to_reply
from lshknn_api.guard import check_may_write
from lshknn_api.lanes import Lanes
from lshknn_api.room import Room, Share
from lshknn_api.sizes import BodySize, ReplySize, check_batch

Kind = type[Operation[Any]]

TINY_BODY = 1 << 14  # parsed at once, as that is quicker than the way to a thread and back
HEAVY_BODY = 48 << 20  # of memory, which is also a measure of the time to parse it: about 10 MB of base64


def routes(local: Local, kinds: Iterable[Kind]) -> list[Route]:
    by_path: dict[str, dict[str, Kind]] = {}
    for kind in kinds:
        by_path.setdefault(kind.route.path.replace("{id}", "{id:any_text}"), {})[kind.route.method] = kind
    shared = local, Lanes(), Room(), Room()
    return [Route(path, Endpoint(kinds, *shared), methods=list(kinds)) for path, kinds in by_path.items()]


@dataclass
class Endpoint:
    """Serves the operations that share a path."""

    by_method: dict[str, Kind]
    local: Local
    lanes: Lanes
    reading_room: Room
    other_room: Room

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = self.by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        scope["operation"], scope["collection"] = kind.__name__, scope["path_params"].get("name")
        if kind.route.writes:
            scope["writes"] = True
            check_may_write(scope)
        room = self.other_room if kind.route.writes or kind.route.slow else self.reading_room
        with contextlib.suppress(ClientDisconnect), room.share() as share:
            reply = await self._answer(kind, scope, receive, share)
            share.resize(len(reply), may_refuse=not kind.route.writes)
            await send_reply(send, reply)

    async def _answer(self, kind: Kind, scope: Scope, receive: Receive, share: Share) -> bytes:
        name = "" if scope["collection"] is None else check_name(scope["collection"])
        size = BodySize(declared_size(scope))
        body = await read_body(receive, lambda part: share.resize(size.add(part)))
        start, lane = time.perf_counter(), functools.partial(self.lanes.choose, kind.route, len(body))
        parsing = functools.partial(_operation, kind, scope, body, share.size > HEAVY_BODY)
        operation = parsing() if len(body) <= TINY_BODY else await lane().run(parsing)
        del body, parsing

        def run() -> bytes:
            needed = ReplySize.of(operation).checked_bytes(lambda: self.local.engine.open(name).settings.form)
            share.resize(share.size + needed)
            return to_reply(kind, self.local.run(name, operation), scope, start)

        return await lane(operation).run(run)


def _operation(kind: Kind, scope: Scope, body: bytes | bytearray, is_heavy: bool) -> Operation[Any]:
    arguments, path = parse(body, is_heavy), scope["path_params"]
    check_batch(arguments)
    for key, value in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True):
        if key not in kind.route.query:
            takes = f"only {', '.join(kind.route.query)}" if kind.route.query else "none, but a JSON body"
            raise InvalidInput(f"{key!r:.60} is unknown: of query parameters, this route takes {takes}")
        if key in kind.model_fields:
            arguments[key] = value
    for key in path.keys() - {"name"}:
        if arguments.setdefault(key, path[key]) != path[key]:
            raise InvalidInput(f"{key}: the body names another than the path does")
    return kind.parse(arguments)
