"""The vector-quantization layers."""
