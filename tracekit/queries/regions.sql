-- An allocation.
SELECT name AS region, base, size, stride, device
FROM stored_regions
