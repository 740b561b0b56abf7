"""Personal values in a corpus: e-mail addresses, long numbers, and names that only a few sentences have."""
