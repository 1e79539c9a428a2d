"""ONNX graphs: the operator, finding attention, replacing it, and precision."""
