"""Launches that repeat, as in a solver's iterations or the steps of a training run.

The unit is a phase (`passes/launch_order.py`): launches that run beside each other and beside nothing else.

    `ordinals`      counts each flag's writes from the start of the phase, so that waits in two phases can be equal
    `likeness`      gives equal phases one number, in one pass over the rows
    `cycles`        finds the stretches in which a cycle of those numbers goes round
    `parts`         makes a program of some of the phases

`timing/gpu/reuse.py` and `checkers/shortening.py` each decide what they can leave out.
"""


class CannotReuseError(Exception):
    """The program does something for which leaving phases out is not known to be right, so none is left out."""
