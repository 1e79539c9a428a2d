"""Choosing the convolutions that run in INT8, and writing their Q/DQ nodes. docs/int8.md explains the method."""
