"""Commands that take text and paths as they are. Typer would load Pydantic for them, a tenth of a short replay."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from typer.core import TyperCommand, TyperGroup

_AS_GIVEN: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((str, str | None), str),
    **dict.fromkeys((Path, Path | None), Path),
    list[str] | None: list,
}


class PlainValuesCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _spare_validation(self, ctx)
        return super().parse_args(ctx, args)


class PlainValuesGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _spare_validation(self, ctx)
        return super().parse_args(ctx, args)


def _spare_validation(command: Any, context: Any) -> None:
    hints = get_type_hints(command.callback)
    for parameter in command.get_params(context):
        parameter.process_value = partial(_processed, parameter, _AS_GIVEN.get(hints.get(parameter.name)))


def _processed(parameter: Any, convert: Callable[[Any], Any] | None, context: Any, value: Any) -> Any:
    if (value is None or value is False) and not parameter.required:
        return value
    return convert(value) if convert and value else type(parameter).process_value(parameter, context, value)
