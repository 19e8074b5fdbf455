"""The output of NVBit's `mem_trace` tool: a line for each memory instruction of a warp, with 32 addresses."""
