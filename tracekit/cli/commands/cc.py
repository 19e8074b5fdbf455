from typing import Any

import typer
from typer.core import TyperCommand

from tracekit.cli.app import app


class _Untouched(TyperCommand):
    """Every argument is the compiler's, `--help` and `--` included."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return args


def _stand_in(name: str, context: typer.Context) -> None:
    from tracekit.recorders.cpu.compiler import run_compiler

    raise typer.Exit(run_compiler(name, context.args))


@app.command(cls=_Untouched)
def cc(context: typer.Context) -> None:
    """Stand in for the C compiler, to build a program to record."""
    _stand_in("cc", context)


@app.command("c++", cls=_Untouched)
def cxx(context: typer.Context) -> None:
    """Stand in for the C++ compiler, to build a program to record."""
    _stand_in("c++", context)
