#!/usr/bin/env python3
"""`detrt detect`."""

from _launch import launch

if __name__ == "__main__":
    launch("detect")
