"""Timing an engine, reading the GPU's sensors, and reporting both."""
