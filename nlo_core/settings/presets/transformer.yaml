# The default for a large corpus on CPUs, and with --minutes. `minutes` sets the networks' sizes and steps over those
# below; see pipeline/planning/minutes.py. The other settings were chosen on Europarl's validation split.
extends: cpu
minutes: 45
encoder:
  max_steps: null
  bidirectional: true
  hidden: 128
  batch_size: 64
  learning_rate: 0.006
decoder:
  name: transformer
  noise: 1.75
  hidden: 128  # of the autoencoder's own decoder
sampling:
  beam: 3
  no_copies: true
evaluation:
  samples: 5000
  temperatures: [0.25, 0.35, 0.5, 0.7, 1.0]
  beam: 3
  noises: [0, 0.5, 1, 1.5]
  openings: [3, 5]
  length_rewards: [0, 1.15]  # which brings the baseline's sentences near to real text's length
  reconstructions: 1000
  interpolations: 20
  neighbours: 200
transformer: &network
  epochs: 2  # in a third, the n-grams' embeddings learn the corpus by heart, and the validation loss rises
  min_steps: 200
  lean: true
  muon: true
  bfloat16: true
  ngrams: 3
  dropout: 0
  weight_decay: 0
  clip: null
  warmup_steps: 20
with_decoder:
  transformer:
    decoder: *network
