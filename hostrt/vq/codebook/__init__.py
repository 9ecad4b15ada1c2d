"""`Codebook`, and the training step that it shares with the PyTorch layers."""
