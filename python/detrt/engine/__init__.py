"""TensorRT: what this machine has, the plugin, building and running engines, and the manifest."""
