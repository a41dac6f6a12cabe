"""Execution support: compiled kernels, SIMD intrinsics, model loading and the thread pool."""
