"""The application: a route for each operation, health checks, and the OpenAPI schema."""

import contextlib
import logging
import threading
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

from lshknn.embedders import Embedders, Offer
from lshknn.errors import Error, PartialWrite, Unavailable
from lshknn.local import Local, Store
from lshknn.operations import OPERATIONS
from lshknn_api import console, schema
from lshknn_api.aknn import AKNN_OPERATIONS
from lshknn_api.endpoint import Endpoint
from lshknn_api.fast_lane import FastLane
from lshknn_api.guard import Guard
from lshknn_api.items import ITEM_OPERATIONS
from lshknn_api.problems import PROBLEM_TYPE, problem


def create_app(store: Store, api_key: str | None = None, *, maintenance: bool = True, embedders: Offer = ()) -> ASGIApp:
    """The ASGI application that serves a store. Without a key, it answers only to loopback names.

    It offers no embedders but these: a list of built-in ones, or a dictionary of your own by name.
    """
    offer = Embedders(embedders, only_these=True)
    local, warm = Local(store, maintenance=maintenance, embedders=offer), threading.Event()
    engine = local.engine

    def warm_up() -> None:
        with contextlib.suppress(Error):  # /ready reports a store that cannot be read
            engine.warm_up()
        for name in offer.offered or ():
            try:
                offer[name]
            except Error as error:  # each request for it reports that too, and tries again
                logging.getLogger("lshknn").error("%s", error)
        warm.set()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=warm_up, daemon=True).start()
        yield
        local.close(finish_jobs=False)

    app = FastAPI(
        title="lshknn",
        version=version("lshknn"),
        description="Similar-item search. Bodies use the argument names of the Python interface.",
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
    )
    operations = (*OPERATIONS, *ITEM_OPERATIONS, *AKNN_OPERATIONS)
    for path in dict.fromkeys(kind.route.path for kind in operations):
        endpoint = Endpoint(local, (kind for kind in operations if kind.route.path == path))
        app.router.routes.append(
            Route(path.replace("{id}", "{id:any_text}"), endpoint, methods=list(endpoint.by_method))
        )

    app.router.routes += console.routes()

    @app.get("/health", operation_id="Health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "alive"}

    not_ready: Any = {"content": {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}

    @app.get("/ready", operation_id="Ready", responses={503: not_ready})
    def ready() -> dict[str, str]:
        """The kernels are compiled, the collections are open, and the store can be read."""
        if not warm.is_set():
            raise Unavailable("still warming up")
        engine.names()
        return {"status": "ready"}

    @app.exception_handler(Error)
    async def on_error(_: Request, error: Error) -> Response:
        return problem(error.status, str(error), ids=error.ids if isinstance(error, PartialWrite) else None)

    @app.exception_handler(HTTPException)
    async def on_http_error(request: Request, error: HTTPException) -> Response:
        path, headers = request.scope["path"], dict(error.headers or {})
        details = {404: f"there is no route {path}: /docs lists them", 405: f"{path} takes {headers.get('Allow')}"}
        return problem(error.status_code, details.get(error.status_code, error.detail), headers)

    document = app.openapi()
    schema.describe(document, operations)
    app.openapi = lambda: document  # type: ignore[method-assign]
    return Guard(FastLane(app, engine, warm), api_key)
