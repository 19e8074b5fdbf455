"""Changes to a program's rows. Each is plain data that rewrites a stream of batches, whatever their size."""
