# What every preset but `paper` shares: the departures from the paper that pay at any size.
corpus:
  reference_share: 0.1
  max_valid: 5000
  max_reference: 20000
tokeniser:
  kind: subword
  min_count: 5
encoder:
  # For the networks whose defaults are the paper's Adam. The others have these values as their defaults.
  <<: &adamw
    betas: [0.9, 0.99]
    weight_decay: 0.01
    clip: 1
    warmup_steps: 100
    decay_share: 0.6
  noise: 0.4
  label_weight: 3
elmo: *adamw
mlm:
  <<: *adamw
  mask_share: 0.3
vectors:
  standardise: true
decoder:
  <<: *adamw
  tied: true
  warm_start: true
sampling:
  real_words: true
  no_loops: true
gan:
  regression: 3
  code_weight: 3
  code_noise: 0.5
gru:
  tied: true
lstm: *adamw
arae:
  <<: *adamw
  tied: true
seq2seq:
  <<: *adamw
  tied: true
with_decoder:
  transformer:
    decoder: {layers: 2, learning_rate: 0.003}
  causal-lm:  # what two cores get through in about 15 minutes with distilgpt2
    decoder:
      lora_rank: 16
      epochs: 2.5  # more overfits a small corpus
      min_steps: 100
      max_steps: 800
      steps: null
      batch_size: 20
      learning_rate: 0.0015
      warmup_steps: 30
    evaluation:
      samples: 1000
      temperatures: [0.7]
      beam: null
      reconstructions: 500
      interpolations: 0
      neighbours: 0
      steered_samples: 300
      pairs: 200
