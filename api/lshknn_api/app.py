"""The application: a route for each operation, probes, metrics and the OpenAPI schema, inside their layers."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from lshknn.embedders import Embedders, Offer
from lshknn.errors import Error, PartialWrite
from lshknn.local import Local, Store
from lshknn.operations import OPERATIONS
from lshknn_api import console, endpoint, metrics, reference, schema
from lshknn_api.aknn import AKNN_OPERATIONS
from lshknn_api.fast_lane import FastLane
from lshknn_api.guard import Guard
from lshknn_api.items import ITEM_OPERATIONS
from lshknn_api.keys import Keys, Source
from lshknn_api.observer import Observer
from lshknn_api.problems import RETRY_AFTER, problem
from lshknn_api.watch import Watch

ALL_OPERATIONS = (*OPERATIONS, *ITEM_OPERATIONS, *AKNN_OPERATIONS)


def create_app(
    store: Store, api_key: Source = None, read_key: Source = None, *, maintenance: bool = True, embedders: Offer = ()
) -> ASGIApp:
    """The ASGI application that serves a store. Without a key, it answers only on loopback.

    `api_key` may read and write, and `read_key` only read. Each is a key, a list of keys, or the Path of their file.
    It offers no embedders but these: a list of built-in ones, or a dictionary of your own by name.
    """
    keys = Keys(api_key, read_key)
    local = Local(store, maintenance=maintenance, embedders=Embedders(embedders, only_these=True))
    watch = Watch(local)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watch.start()
        yield
        watch.stop()
        local.close(finish_jobs=False)

    app = FastAPI(
        title="lshknn",
        version=version("lshknn"),
        description="Similar-item search. Bodies use the argument names of the Python interface.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={Error: _on_error, HTTPException: _on_refusal, Exception: _on_failure},
    )
    app.router.routes += [*endpoint.routes(local, ALL_OPERATIONS), *console.routes()]

    @app.get("/health", operation_id="Health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "alive"}

    @app.get("/ready", operation_id="Ready", responses=schema.problems(503))
    async def ready() -> dict[str, str]:
        """The kernels are compiled, the collections are open, and the store can be read."""
        if watch.names is None:  # anyone may ask, so the cause is for the log alone
            raise HTTPException(503, "still warming up, or the store cannot be read: the log says which", RETRY_AFTER)
        return {"status": "ready"}

    @app.get(
        "/metrics",
        operation_id="Metrics",
        response_class=PlainTextResponse,
        responses=schema.problems(401, 403),
        openapi_extra={"security": schema.SECURITY},
    )
    def scrape() -> Response:
        """For Prometheus, summed over all workers."""
        return Response(metrics.scrape(local.engine, watch.names or []), media_type=metrics.CONTENT_TYPE)

    document = app.openapi()
    schema.describe(document, ALL_OPERATIONS)
    app.openapi = lambda: document  # type: ignore[method-assign]
    app.router.routes.append(Route("/docs", reference.page(document), methods=["GET"]))
    return Observer(Guard(FastLane(app, local.engine, watch.warm), keys))


async def _on_error(request: Request, error: Error) -> Response:
    if error.status >= 500:
        request.scope["cause"] = str(error)
    return problem(error.status, str(error), ids=error.ids if isinstance(error, PartialWrite) else None)


async def _on_refusal(request: Request, error: HTTPException) -> Response:
    path, headers = request.scope["path"], dict(error.headers or {})
    if error.status_code == 429:
        request.scope["cause"] = error.detail
    details = {404: f"there is no route {path}: /docs lists them", 405: f"{path} takes {headers.get('Allow')}"}
    return problem(error.status_code, details.get(error.status_code, error.detail), headers)


async def _on_failure(_: Request, error: Exception) -> Response:
    if isinstance(error, MemoryError):
        return problem(503, "the service ran out of memory")
    return problem(500, "this is a fault in lshknn: the service's log has it under this reply's X-Request-ID")
