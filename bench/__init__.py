"""Benchmarks of fusestep's optimizers beside their peers. Run `python -m bench --help`."""
