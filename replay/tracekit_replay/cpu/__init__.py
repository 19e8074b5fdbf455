"""The CPU engine: private L1 and L2 caches under shared L3s, kept coherent, behind an out-of-order core.

`engine` feeds rows to `instruction`, which does all that a row can ask for. `hits` is the short way through it for
plain accesses that the private caches serve. docs/cpu-model.md describes the model.
"""
