"""What the commands share."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from lshknn.database import Database

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT_STORE = "lshknn-data"


class Json(click.ParamType):  # type: ignore[type-arg]
    name = "JSON"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not JSON: {error}")


def option(flag: str, *other_names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "LSHKNN_" + flag.partition("/")[0].lstrip("-").replace("-", "_").upper()
    return click.option(flag, *other_names, envvar=variable, show_default=True, **settings)


store = option("--store", default=DEFAULT_STORE, help="A folder, or the URL of a cluster or a service.")
api_key = option("--api-key", help="For a service or a cluster. Prefer the variable LSHKNN_API_KEY.")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
where = option("--where", type=Json(), help='A filter, such as \'{"price": {"$lt": 50}}\'.')
k = option("-k", "--k", default=10, help="How many hits.")
recall = option("--recall", type=float, help="The target; by default, the collection's.")
exact = option("--exact", is_flag=True, help="Compare with every item.")
queries = option("--queries", type=click.Path(path_type=Path), help="Real queries: a file of vectors, or of text.")


def nearest(command: Command) -> Command:
    """How many hits, among which items, and how hard to look for them."""
    nprobe = option("--nprobe", type=int, help="For ivf and ivfpq: the cells to probe.")
    candidates = option("--candidates", type=int, help="Rerank exactly so many items.")
    return k(where(recall(exact(nprobe(candidates(command))))))


def query(command: Command) -> Command:
    """The ways to give one: see `one_query`."""
    for decorate in (
        option("--vector", type=Json(), help="By this list of numbers."),
        option("--image", type=click.Path(path_type=Path), help="By this photo."),
        option("--id", help="By this item."),
        option("--text", help="The same as TEXT."),
        click.argument("words", required=False, metavar="[TEXT]"),
    ):
        command = decorate(command)
    return command


def one_query(words: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a method, without those that were left out."""
    if words is not None and given["text"] is not None:
        raise click.UsageError("give the text only once")
    given = given if words is None else given | {"text": words}
    return {key: value for key, value in given.items() if value not in (None, ())}


def connected(store: str, api_key: str | None, *, read_only: bool = False, must_exist: bool = True) -> "Database":
    from lshknn.database import connect
    from lshknn.local import is_cluster

    # The variable may well be set for a service on the same folder.
    api_key = api_key if is_cluster(store) or store.lower().startswith(("http://", "https://")) else None
    if must_exist and not read_only:
        connect(store, api_key=api_key, read_only=True).close()  # a mistyped folder must not be made
    return connect(store, api_key=api_key, read_only=read_only)


def printable(text: str) -> str:
    """Without the characters that a terminal would take for commands."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda m: " " if m[0].isspace() else "\ufffd", text
    )
