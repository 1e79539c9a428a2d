#!/usr/bin/env python3
"""`detrt parity`."""

from _launch import launch

if __name__ == "__main__":
    launch("parity")
