"""Finding an ONNX file's conventions from evidence: its metadata, the files beside it, and what it does."""
