"""What operators share: argument checks, streaming, copies and integer helpers."""
