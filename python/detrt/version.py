"""detrt's version. It is written here, and not read from the installed package, so that a checkout runs as it is."""

VERSION = "0.2.0"
