"""What a recording left out or could not see. The user is told now, and the trace tells every later result."""

import logging
import re
from collections.abc import Iterator

from tracekit.binary.instructions import synchronising_instructions
from tracekit.binary.lines import frames_at
from tracekit.recorders.cpu.capture import Capture
from tracekit.recorders.cpu.codes import MAX_POINTS, Stop
from tracekit.recorders.cpu.idioms import Idioms
from tracekit.recorders.cpu.modules import Code, Module
from tracekit.recorders.process import describe_signal
from tracekit.wording import counted
from tracekit_replay.builder import ProgramBuilder
from tracekit_schemas.limits import MAX_CPU_THREADS
from tracekit_schemas.vocabulary import Blind, Severity

_FOLLOWED = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|atomic|gomp|tracekit.*))[.-]")
_UNFOLLOWED_CALLS = {
    "OpenMP tasks": re.compile(r"GOMP_task(loop.*)?"),
    "OpenMP doacross loops, teams or cancellation": re.compile(r"GOMP_(doacross|teams|target|cancel|parallel_red).*"),
    "LLVM's OpenMP runtime (build with gcc instead)": re.compile(r"__kmpc_fork_call"),
}
# What the C and C++ libraries do to their caller's memory, out of line. Formatting for output is left out as noise.
_UNSEEN_C_CALL = re.compile(
    r"(?:__(?:isoc\d+_)?)?((?:str|stp|wcs)(?:n?(?:cpy|cat|len|dup|(?:case)?cmp)|r?chr|str|tok(?:_r)?|sep)"
    r"|w?mem(?:cmp|r?chr|mem|pcpy)|v?sn?printf|v?[sf]?scanf|qsort(?:_r)?|fgets|getline|getdelim"
    r"|[fp]?(?:read|write)v?|(?:recv|send)(?:from|to|msg)?|mem(?:cpy|move|set)(?=_chk))(?:64)?(?:_chk)?"
)
_UNSEEN_CXX_CALLS = {"basic_string": "std::string", "_Rb_tree": "std::map or set", "_List_node_base": "std::list"}
_REPORTED_INTRINSIC = re.compile(r"_mm\d*_stream")
_INSTRUMENTED_FILE = ("_sub_I_00099", "_GLOBAL__sub_I_00099", "tsan.module_ctor")  # the constructor that each gets
_USERS_SOURCE = re.compile(r"(?!(crt.*|.*stuff|init|libgcc2|abi-note|static-reloc|cpuinfo)\.c).*\.(c|cc|cpp|cxx|C)")
_STOPS = {
    Stop.DISK: "the disk was full",
    Stop.THREADS: f"the program started more than {MAX_CPU_THREADS} threads, which is the limit",
    Stop.POINTS: f"the program ran more than {MAX_POINTS:,} distinct instructions and call chains: give --function",
}


def declare_blind_spots(capture: Capture, idioms: Idioms, code: Code, builder: ProgramBuilder, status: int) -> None:
    builder.cannot_see(Blind.INSTRUCTIONS, "Instructions that do not touch memory are not counted.")
    builder.cannot_see(Blind.DEPENDENCIES, "The recorder does not see which accesses depend on a load.")
    _declare(builder, Blind.DROPPED, list(_losses(capture, builder, status)))
    _declare(builder, Blind.SYNCHRONISATION, list(_unseen_synchronisation(capture, idioms, code)))
    stripped = [module.mapping.path.name for module in code.instrumented if not module.elf.has_debug_info]
    consequence = "was stripped, so names are missing and its variables may not lie as in the ordinary build."
    _declare(builder, Blind.SITES, [f"{name} {consequence}" for name in stripped])
    sources = [name for module in code.instrumented for name in module.elf.sources_without(_INSTRUMENTED_FILE)]
    if sources := [name for name in sources if _USERS_SOURCE.fullmatch(name)]:
        logging.getLogger("tracekit").warning(
            "Not compiled with tracekit cc, and so missing from the trace: %s Clean the build and make it again.",
            _listing(sources),
        )
    dark = [module.mapping.path.name for module in code.modules if not _is_followed(module)] + sources
    what = f"files not built with tracekit cc, whose accesses are unseen ({_listing(dark).removesuffix('.')})"
    builder.skip(what, len(dark), Severity.NOTICE)
    if capture.threads > 1 and (unseen := dark + _unseen_calls(code)):
        builder.cannot_see(Blind.LIBRARIES, f"A race would be missed in what is not recorded: {_listing(unseen)}")


def _unseen_calls(code: Code) -> list[str]:
    imports = {name for module in code.instrumented for name in module.elf.imports}
    functions = {match[1] for name in imports if (match := _UNSEEN_C_CALL.fullmatch(name))}
    classes = [name for part, name in _UNSEEN_CXX_CALLS.items() if any(part in symbol for symbol in imports)]
    return sorted(functions) + classes


def _listing(names: list[str]) -> str:
    return ", ".join(names[:4]) + (" and more." if len(names) > 4 else ".")


def _declare(builder: ProgramBuilder, what: Blind, sentences: list[str]) -> None:
    for sentence in sentences:
        logging.getLogger("tracekit").warning("%s", sentence)
    if sentences:
        builder.cannot_see(what, " ".join(sentences))


def _losses(capture: Capture, builder: ProgramBuilder, status: int) -> Iterator[str]:
    counts, unlogged = capture.counts, capture.unlogged
    if late := unlogged["late"] + capture.past_cap:
        builder.skip("events dropped after recording stopped", late, Severity.DATA_LOSS)
        cap = (
            f"it reached the cap of {counts['max_events']:,} events: raise --max-events, or give --function or --marked"
        )
        yield f"The last {counted(late, 'event')} were dropped, because {_STOPS.get(Stop(counts['stop_reason']), cap)}."
    if unlogged["filtered"]:
        builder.skip("events dropped by the filter", unlogged["filtered"], Severity.NOTICE)
        yield f"The filter dropped {counted(unlogged['filtered'], 'event')}."
    if unlogged["nested"]:
        builder.skip("events dropped in signal handlers", unlogged["nested"], Severity.DATA_LOSS)
        yield f"Signal handlers interrupted the recorder, which dropped {counted(unlogged['nested'], 'event')}."
    if counts["other_processes"]:
        builder.skip("other processes, not recorded", counts["other_processes"], Severity.DATA_LOSS)
        yield (
            f"The command ran several processes, and only the first of {counts['other_processes'] + 1} is recorded: "
            "record the one that matters by itself, or have it use threads."
        )
    if status < 0:
        yield f"The program was ended by {describe_signal(status)}, and the trace stops there."


def _unseen_synchronisation(capture: Capture, idioms: Idioms, code: Code) -> Iterator[str]:
    if capture.unlogged["filtered"]:
        yield "Locks and atomics outside the filter are not in the trace."
    if capture.counts["foreign_threads"]:
        yield f"The start of {counted(capture.counts['foreign_threads'], 'thread')} was not seen."
    spawners = {code.module_at(pc) for pc in idioms.spawners.tolist()}
    for name in sorted(module.mapping.path.name for module in spawners if module and not _is_followed(module)):
        yield f"{name} starts threads and was not built with tracekit cc, so how it synchronises them may be unseen."
    imports = {name for module in code.instrumented for name in module.elf.imports}
    for feature, pattern in _UNFOLLOWED_CALLS.items():
        if any(map(pattern.fullmatch, imports)):
            yield f"The recorder does not follow the synchronisation of {feature}."
    for module in code.instrumented if capture.threads > 1 else ():
        if places := _uninstrumented_places(module):
            yield (
                "Atomics, fences or streaming stores in assembly, or in code not built with tracekit cc, are unseen: "
                f"{_listing(places)}"
            )


def _is_followed(module: Module) -> bool:
    return module.is_instrumented or _FOLLOWED.match(module.mapping.path.name) is not None


def _uninstrumented_places(module: Module) -> list[str]:
    """A hook stands in for each atomic and fence, so any that is left in the code is one that the recorder misses."""
    places = []
    for address, chain in frames_at(module.mapping.path, synchronising_instructions(module.mapping.path)).items():
        if not chain or not _REPORTED_INTRINSIC.match(chain[0].function or ""):
            own = next((frame.place for frame in chain if frame.is_users), None)
            places.append(own or (str(chain[-1]) if chain else f"{address:#x}"))
    return list(dict.fromkeys(places))
