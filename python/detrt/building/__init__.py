"""The steps from a model to a checked engine and its files, which `build` and `deepstream` share."""
