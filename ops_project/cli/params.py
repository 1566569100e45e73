"""Kinds of command-line parameter that dbt has and click lacks."""

from typing import Any

import click


class ManyValues(click.Option):
    """An option that takes every value up to the next flag. Needs a `DbtCommand`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"multiple": True})


class DbtCommand(click.Command):
    """Reads `-s a b` as `-s a -s b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        greedy = {flag for p in self.params if isinstance(p, ManyValues) for flag in p.opts}
        spread: list[str] = []
        flag = ""
        for arg in args:
            if arg.startswith("-"):
                flag = arg.partition("=")[0] if arg.startswith("--") else arg[:2]
            elif flag in greedy and spread[-1] != flag:
                spread.append(flag)
            spread.append(arg)
        return super().parse_args(ctx, spread)


class YamlMapping(click.ParamType):
    name = "yaml"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> dict[str, Any]:
        import yaml

        # The text is not repeated in the message: it may hold a password.
        try:
            parsed = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            self.fail(f"not valid YAML: {getattr(error, 'problem', error)}", param, ctx)
        if not isinstance(parsed, dict) or not all(isinstance(key, str) for key in parsed):
            self.fail("expected names and values, like '{days: 7}'", param, ctx)
        return parsed
