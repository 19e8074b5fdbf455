"""The engine: policies, machines, scheduler, caches and checker. Internal: no trace files, no printing."""
