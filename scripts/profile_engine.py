#!/usr/bin/env python3
"""`detrt profile`."""

from _launch import launch

if __name__ == "__main__":
    launch("profile")
