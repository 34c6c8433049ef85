"""What the drill and the benchmarks share."""
