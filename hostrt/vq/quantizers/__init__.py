"""Quantizers that give each row several indices, one from each of several codebooks."""
