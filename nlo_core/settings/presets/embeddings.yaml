# For turning a hub encoder's vectors back into text, on a laptop.
extends: cpu
prior: ppca
corpus:
  max_valid: 1000
tokeniser:
  size: 6000
  min_count: 2
encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
vectors:
  whiten: 0.5
decoder:
  noise: 0.5
  lexical: true
  epochs: 9
  max_steps: 4000
  batch_size: 64
  learning_rate: 0.004
augmentation:  # which helps synthetic rows from a few examples, and adds little to a larger corpus
  copies: 20
  max_corpus: 2000
  max_sentences: 15000
  draft_epochs: 5
  draft_steps: 750
sampling:
  noise: 0
  max_copies: 0.05
gan:
  steps: 1000
flow:
  steps: 1500
evaluation:
  samples: 5000
  temperatures: [0.7, 1.0]
  beam: null
  interpolations: 0
  neighbours: 200
  steered_samples: 1000
