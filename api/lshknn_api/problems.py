"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

PROBLEM_TYPE = "application/problem+json"
RETRY_AFTER = {"retry-after": "1"}  # only where nothing was done, so that even a write can be sent again


class Problem(BaseModel):
    """What went wrong. `detail` names the field or item at fault, and what was expected."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    ids: list[str] | None = Field(None, description="Of a write to a cluster: the items that it did not confirm.")


def problem(status: int, detail: str, headers: dict[str, str] | None = None, ids: list[str] | None = None) -> Response:
    detail = detail[:2000].encode(errors="backslashreplace").decode()
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, ids=ids)
    return Response(document.model_dump_json(exclude_none=True), status, headers, PROBLEM_TYPE)


def overloaded(cause: str) -> HTTPException:
    return HTTPException(429, f"the service is overloaded: {cause}", RETRY_AFTER)
