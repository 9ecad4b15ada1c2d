"""Finding the nearest code, and looking codes up."""
