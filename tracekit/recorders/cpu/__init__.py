"""The CPU recorder.

`compiler` builds a program twice: as asked, and with the thread sanitizer's hooks, which the C files in `runtime/`
answer. `record` runs it, and `convert` turns what the runtime logged into a trace at the ordinary build's addresses.
"""
