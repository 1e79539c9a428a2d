#!/usr/bin/env python3
"""`detrt build`."""

from _launch import launch

if __name__ == "__main__":
    launch("build")
