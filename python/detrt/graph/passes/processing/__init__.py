"""Moving the preparation of pixels and the decoding of boxes into a detector's graph."""
