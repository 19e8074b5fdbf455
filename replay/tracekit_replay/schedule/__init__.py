"""The one scheduler, which decides whose instruction is next for both engines and for the checker.

Only the order within a stream is trusted. The scheduler places blocks on compute units as they fit, and honours
launches, barriers and their phases, waits, locks, thread starts and joins. Among the streams that can run it takes the
earliest clock (`clock`), or the earliest source position with every block resident (`recorded`). A consumer looks like
this:

    @compiled
    def advance(schedule, state, budget):        # returns false at the end
        for _ in range(budget):
            stream = pick(schedule)
            if stream < 0:
                return False
            cursor = schedule.cursors[stream]    # clock, launch, block, device, unit; see state.Cursor
            for row in range(cursor.at, cursor.at + cursor.span):
                ...schedule.rows[row]...         # the rows of one instruction; see packing.Row
            retire(schedule, stream, next_issue, visible)
        return True

    def attempt(schedule):                       # builds fresh state: it runs again if locks deadlock
        state = ...
        run_to_end(schedule, "replaying", lambda: advance(schedule, state, 100_000))
        return ...

    result, caveats = with_schedule(program, "clock", Capacity(...), attempt)

A wait, lock or join is picked only once it may proceed, with the clock moved on to that moment. A barrier is picked on
arrival, and the stream's next instruction after the release. `schedule.waited` sums both kinds of delay by request.
`cursor.span == cursor.left` on a stream's last instruction. `schedule.launches` ends with each `start` and `end`.
"""

SCHEDULES = ("clock", "recorded")
