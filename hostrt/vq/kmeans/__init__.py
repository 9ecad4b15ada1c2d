"""k-means: choosing a start, Lloyd's iterations, and the estimator."""
