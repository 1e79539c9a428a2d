#!/usr/bin/env python3
"""`detrt compare`."""

from _launch import launch

if __name__ == "__main__":
    launch("compare")
