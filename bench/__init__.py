"""Benchmarks and calibration. Nothing here is part of the installed package."""
