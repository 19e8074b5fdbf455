-- A kernel launch. A CPU trace has one.
SELECT launch, kernel, device, queue, blocks, block_threads, warp_size, "after"
FROM stored_launches
