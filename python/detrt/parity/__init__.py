"""Checking that a graph or an engine agrees with its original."""
