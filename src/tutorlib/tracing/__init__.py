"""Runs Triton kernels on the CPU and logs their accesses, or compiles them for any GPU."""
