"""What a trace says about a kernel: its faults, its waste, and the report on them."""
