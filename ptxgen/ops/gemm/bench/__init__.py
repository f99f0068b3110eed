"""GEMM's workloads, peers and suites."""
