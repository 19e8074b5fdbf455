"""The dump that the CUDA recorder captures. `tracekit.recorders.cuda.dump` describes its files."""
