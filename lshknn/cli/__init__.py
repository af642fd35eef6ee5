"""The `lshknn` command. Every flag is also a variable: --api-key is LSHKNN_API_KEY.

Each command imports what it needs when it runs, so that --help answers at once.
"""

from typing import Any

import click

from lshknn.cli import analyses, backups, collections, searching, service, transfers
from lshknn.cli.options import printable
from lshknn.errors import Error


class _Commands(click.Group):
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
