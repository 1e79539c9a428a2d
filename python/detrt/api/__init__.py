"""The commands as functions. The package `detrt` exposes them."""
