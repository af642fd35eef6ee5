"""The `lshknn` command. Every flag is also a variable: --api-key is LSHKNN_API_KEY.

Each command imports what it needs when it runs, so that --help answers at once.
"""

import atexit
import gc
from typing import Any

import click

from lshknn.cli import analyses, backups, collections, searching, service, transfers
from lshknn.cli.options import printable
from lshknn.errors import Error


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a program. Full collections among its libraries' objects would take a fifth of a short command's time."""
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(printable(str(error))) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[
        *service.COMMANDS,
        *transfers.COMMANDS,
        *searching.COMMANDS,
        *analyses.COMMANDS,
        *collections.COMMANDS,
        *backups.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="lshknn")
def main() -> None:
    """Similar-item search. Start with `lshknn demo`, or `lshknn import` of your own catalogue."""
