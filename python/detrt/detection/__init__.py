"""Images: reading them, preparing them for a model, and generating them."""
