"""Statistics, moving averages and k-means."""
