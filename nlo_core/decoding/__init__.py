"""Vector to sentence: the network, sampling and beam search."""
