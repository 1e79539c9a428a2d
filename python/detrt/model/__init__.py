"""RT-DETR in PyTorch: the decoder, checkpoints and export. The only package that imports torch."""
