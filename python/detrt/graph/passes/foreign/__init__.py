"""Writing the nodes that other tools export for their own plugins in standard operators."""
