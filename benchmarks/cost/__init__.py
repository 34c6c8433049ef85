"""The benchmarks: what the gateway costs in time and memory."""
