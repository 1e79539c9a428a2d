"""A module for each command: its options, and its result in words."""
