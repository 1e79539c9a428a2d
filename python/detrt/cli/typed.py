"""Repeating what the user typed for one command in the command that is suggested next."""

from collections.abc import Mapping
from typing import Any

import click

_TYPED = "detrt.typed"


class RememberingCommand(click.Command):
    """It keeps its options as they were typed, before they are converted."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


def options_shared_with(other: click.Command) -> list[str]:
    """Return the options of the running `RememberingCommand` that say something about the `other`'s work too."""
    typed: Mapping[str | None, Any] = click.get_current_context().meta[_TYPED]
    words = []
    for option in other.params:
        if not isinstance(option, click.Option) or option.name in ("as_json", "verbose"):
            continue
        value = typed.get(option.name)
        if isinstance(value, bool):
            words.append((option.opts if value else option.secondary_opts)[-1])
        elif isinstance(value, str):
            words += [option.opts[-1], value]
    return words
