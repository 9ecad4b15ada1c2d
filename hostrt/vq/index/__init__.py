"""`vq.Index`: rows in lists, with ids, searched exactly over the lists that a query probes."""
