"""What every GEMM family shares. A GEMM is a scheduler, a main loop and an epilogue."""
