-- A kernel launch. A CPU trace has one.
SELECT launch, kernel, device, queue, blocks, block_threads, warp_size, "after",
    {LaunchKind}[kind + 1] AS kind, process, cluster_blocks, "overlaps", in_graph, commands_ahead
FROM stored_launches
