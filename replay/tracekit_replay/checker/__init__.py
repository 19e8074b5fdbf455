"""Two verdicts on one execution: does the memory model order every conflict, and could this machine read stale data?

`check.check_program` is the entry. `contested` finds the few bytes that need a closer look, and `sweep` then runs the
rows in source order past the `history` of those bytes. What each lane knows of the others is kept in `clocks`, and
moves through `signals`, `meetings` and the machine's `caches`. `explain` puts each finding into words.
"""
