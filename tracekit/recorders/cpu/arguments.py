"""A gcc or clang command line, taken apart as far as building it a second time needs."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_SEPARATE_VALUE = re.compile(
    r"-[oxILlDUABTuez]|-M[FTQJ]|-X(clang|linker|assembler|preprocessor)|-include(-pch)?|-dump(base|base-ext|dir)"
    r"|-i(macros|system|quote|dirafter|prefix|withprefix|withprefixbefore|sysroot|multilib)"
    r"|-(specs|aux-info|wrapper|target|mllvm)|--(sysroot|param|output|serialize-diagnostics)"
)
_NO_CODE = ("-E", "-S", "-M", "-MM", "-r", "-###", "-fsyntax-only", "--help", "--version", "--analyze")
_STRIPPING = ("-s", "-S", "-x", "--strip-all", "--strip-debug", "--discard-all")
_SOURCE_SUFFIXES = (".c", ".i", ".cc", ".cp", ".cxx", ".cpp", ".CPP", ".c++", ".C", ".ii")
_SOURCE_LANGUAGES = ("c", "c++", "cpp-output", "c++-cpp-output")


@dataclass(frozen=True)
class Argument:
    words: tuple[str, ...]  # an option with its value, or one input
    language: str | None = None  # of an input: the `-x` in force, or `none`

    @property
    def text(self) -> str:
        return "".join(self.words)

    @property
    def is_input(self) -> bool:
        return self.language is not None

    @property
    def is_source(self) -> bool:
        """C or C++, and so not assembly, a header, an object or a library."""
        return self.language in _SOURCE_LANGUAGES or (
            self.language == "none" and Path(self.text).suffix in _SOURCE_SUFFIXES
        )


@dataclass
class CommandLine:
    arguments: list[Argument] = field(default_factory=list)  # in order, without `-o` and `-x`
    output: str | None = None

    def has(self, option: str) -> bool:
        return Argument((option,)) in self.arguments

    def values(self, option: str) -> list[str]:
        return [argument.text.removeprefix(option) for argument in self.arguments if argument.text.startswith(option)]

    @property
    def makes_code(self) -> bool:
        inputs = any(argument.is_input for argument in self.arguments) or bool(self.values("-l"))
        to_file = self.output is None or (self.output != "-" and not Path(self.output).is_char_device())
        return inputs and to_file and not any(map(self.has, _NO_CODE))


def parse(words: Sequence[str]) -> CommandLine:
    line, language = CommandLine(), "none"
    remaining = _expand_files(words)
    for word in remaining:
        argument = Argument((word, next(remaining, "")) if _SEPARATE_VALUE.fullmatch(word) else (word,))
        if word == "-" or not word.startswith("-"):
            line.arguments.append(Argument((word,), language))
        elif word.startswith("-x"):
            language = argument.text.removeprefix("-x")
        elif word.startswith("--output"):
            line.output = argument.text.removeprefix("--output").removeprefix("=")
        elif word.startswith("-o"):
            line.output = argument.text.removeprefix("-o")
        else:
            line.arguments.append(argument)
    return line


def without_stripping(line: CommandLine) -> CommandLine:
    """Both builds need their symbols, which move nothing."""
    arguments = []
    for argument in line.arguments:
        if argument.text.startswith("-Wl,"):
            parts = [part for part in argument.text.split(",") if part not in _STRIPPING]
            arguments += [Argument((",".join(parts),))] if len(parts) > 1 else []
        elif argument.text.removeprefix("-Xlinker") not in _STRIPPING:
            arguments.append(argument)
    return CommandLine(arguments, line.output)


def spell(arguments: Sequence[Argument]) -> list[str]:
    words: list[str] = []
    for argument in arguments:
        named = argument.language not in (None, "none")
        words += ["-x", str(argument.language), *argument.words, "-xnone"] if named else argument.words
    return words[:-1] if words[-1:] == ["-xnone"] else words


def _expand_files(words: Sequence[str], depth: int = 0) -> Iterator[str]:
    for word in words:
        if word.startswith("@") and Path(word[1:]).is_file() and depth < 16:
            text = Path(word[1:]).read_text(encoding="utf-8", errors="surrogateescape")
            yield from _expand_files(shlex.split(text), depth + 1)
        else:
            yield word
