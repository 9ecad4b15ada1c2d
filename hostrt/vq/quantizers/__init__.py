"""Quantizers that give each row a compact code of several parts."""
