"""Command groups such as `pipebeat workers`, whose default subcommand is `list`."""

import click


class DefaultListGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["list", *args] if args in ([], ["--json"]) else args)
