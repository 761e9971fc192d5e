"""Speed, memory and validity, measured. Run `python -m benchmarks --help`."""
