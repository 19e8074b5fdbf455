"""The entry point takes a shorter way to these two, which also leaves a leading `--` untouched."""

import typer

from tracekit.cli.app import app

_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def _stand_in(context: typer.Context) -> None:
    from tracekit.recorders.cpu.compiler import run_compiler

    raise typer.Exit(run_compiler(str(context.info_name), context.args))


for _name, _language in (("cc", "C"), ("c++", "C++")):
    _help = f"Stand in for the {_language} compiler, to build a program to record."
    app.command(_name, help=_help, context_settings=_PASS_THROUGH)(_stand_in)
