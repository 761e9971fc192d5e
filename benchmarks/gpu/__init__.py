"""What a job would cost on a GPU, counted on a CPU, and what it gives on a real one."""
