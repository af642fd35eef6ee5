"""Hash families and the model document: arrays in, arrays out, with no I/O and no knowledge of any engine."""
