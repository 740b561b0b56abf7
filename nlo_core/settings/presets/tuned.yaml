# What every preset but `paper` shares: the departures from the paper that pay at any size.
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
