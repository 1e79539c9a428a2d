"""Measurements that anyone can repeat. docs/performance.md has their commands."""
