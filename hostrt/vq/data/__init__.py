"""Rows as callers give them: checked, cut into batches, in files or on a cluster."""
