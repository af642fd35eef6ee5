"""The commands on the files of a store in a folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lshknn.cli import options
from lshknn.cli.options import option, printable
from lshknn.errors import InvalidInput

if TYPE_CHECKING:
    from lshknn.engines.embedded.audit import Report
    from lshknn.engines.embedded.damage import Finding

_store = option("--store", default=options.DEFAULT_STORE, help="A folder.")


@click.command()
@click.argument("path")
@_store
@options.as_json
def backup(path: str, store: str, as_json: bool) -> None:
    """Copy a store, which may be in use, to a new folder, and verify the copy."""
    _copy(store, path, "Backed up to", as_json)


@click.command()
@click.argument("path")
@_store
@options.as_json
def restore(path: str, store: str, as_json: bool) -> None:
    """Make a store from the backup at PATH. Its folder must be new or empty."""
    _copy(path, store, "Restored to", as_json)


@click.command()
@click.argument("path", required=False)
@option(
    "--mend", is_flag=True, help="First rebuild a damaged catalogue or index, and have running processes verify anew."
)
@_store
@options.as_json
def check(path: str | None, mend: bool, store: str, as_json: bool) -> None:
    """Verify all of a store, or of the backup at PATH. The exit status is 1 if it is damaged."""
    folder = _folder(store if path is None else path)
    from lshknn.engines.embedded import audit, catalogue, mending
    from lshknn.local import TIMEOUT

    root = catalogue.store_at(folder)
    done = mending.mend(root, TIMEOUT) if mend else []
    report = audit.check(root, TIMEOUT)
    _print(report, done, f"{root} is {'damaged' if report.damage else 'sound'}", as_json)
    if report.damage:
        raise click.exceptions.Exit(1)


def _copy(source: str, target: str, verb: str, as_json: bool) -> None:
    folders = _folder(source), _folder(target)
    from lshknn.engines.embedded.backups import copy_store
    from lshknn.local import TIMEOUT

    _print(copy_store(*folders, TIMEOUT), [], f"{verb} {target}, and verified", as_json)


def _folder(store: str) -> Path:
    """An address is not echoed, as it may hold a password."""
    from lshknn.local import is_address, is_cluster

    if is_cluster(store):
        raise InvalidInput("this command is for a folder, not a cluster: use the cluster's own snapshots")
    if is_address(store):
        raise InvalidInput("this command is for a folder, not a service or an address: run it where the folder is")
    if not store or "\0" in store:
        raise InvalidInput("expected the path of a folder")
    return Path(store)


def _print(report: "Report", done: list[str], verdict: str, as_json: bool) -> None:
    from lshknn.cli.printing import print_json

    if as_json:
        findings = {"damage": list(map(_plain, report.damage)), "notes": list(map(_plain, report.notes))}
        print_json({"sound": not report.damage} | vars(report) | findings | {"mended": done})
        return
    size = f"Collections: {len(report.collections):,}. Items: {sum(report.collections.values()):,}"
    for line in (*done, *(f"{finding}." for finding in report.damage + report.notes), f"{verdict}. {size}."):
        click.echo(printable(line))


def _plain(finding: "Finding") -> dict[str, Any]:
    return {"collection": finding.collection} | finding._asdict()


COMMANDS = backup, restore, check
