"""Text from trained parts: sampling, beam search, search by re-encoding, interpolation, paraphrase and synthesis."""
