# For fluent text from a small corpus, on a laptop: a hub encoder, and a hub language model as the decoder.
extends: cpu
prior: flow  # the small GAN cannot cover a space this wide
encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
vectors:
  whiten: 0.5
decoder:
  name: distilbert/distilgpt2
  noise: 0.6
  lexical: true
flow:
  steps: 1500
evaluation:
  mauve: distilbert/distilgpt2
