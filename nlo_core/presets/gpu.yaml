# The cpu recipe, wider and for longer, on nearly all of the corpus. These values have not been tuned.
corpus:
  valid_share: 0.05
  reference_share: 0.2
  max_valid: 10000
  max_reference: 200000
tokeniser:
  kind: subword
  size: 16000
  min_count: 5
encoder:
  embedding: 256
  hidden: 512
  bidirectional: true
  bottleneck: 128
  token_drop: 0.1
  noise: 0.4
  label_weight: 3
  task_weight: 1
  epochs: 3
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0015
  betas: [0.9, 0.99]
  weight_decay: 0.01
  clip: 1
  warmup_steps: 200
  decay_share: 0.6
lsa:
  width: 256
word2vec:
  width: 256
elmo:
  hidden: 512
  epochs: 10
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.002
  betas: [0.9, 0.99]
  weight_decay: 0.01
  clip: 1
  warmup_steps: 100
  decay_share: 0.6
mlm:
  hidden: 384
  layers: 6
  heads: 6
  mask_share: 0.3
  epochs: 10
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0005
  betas: [0.9, 0.99]
  weight_decay: 0.01
  clip: 1
  warmup_steps: 100
  decay_share: 0.6
vectors:
  standardise: true
decoder:
  embedding: 512
  hidden: 1024
  tied: true
  dropout: 0.2
  noise: 1.5
  warm_start: true
  direct: true
  gated: true
  vector_scale: 0.25
  epochs: 12
  min_steps: 1000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip: 1
  warmup_steps: 200
  decay_share: 0.6
gan:
  layers: 5
  hidden: 1024
  noise_size: 128
  generator_learning_rate: 0.0002
  critic_learning_rate: 0.0002
  batch_size: 256
  steps: 20000
  average: 0.999
  regression: 3
  code_weight: 3
  code_noise: 0.5
flow:
  hidden: 1024
  blocks: 3
  steps: 20000
  batch_size: 1024
gmm:
  components: 64
  rank: 128
sampling:
  noise: 1
nnlm:
  embedding: 256
  hidden: 1024
  dropout: 0.2
  ngram_weight: 0.5
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.002
rnn:
  hidden: 1024
  dropout: 0.2
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
gru:
  embedding: 512
  hidden: 1024
  tied: true
  dropout: 0.2
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
transformer:
  hidden: 512
  layers: 4
  heads: 8
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  weight_decay: 0.1
lstm:
  embedding: 512
  hidden: 1024
  layers: 2
  embedding_drop: 0.05
  input_drop: 0.2
  hidden_drop: 0.2
  output_drop: 0.2
  weight_drop: 0.2
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.0015
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip: 1
  warmup_steps: 200
  decay_share: 0.6
arae:
  embedding: 512
  hidden: 1024
  width: 128
  tied: true
  dropout: 0.2
  noise: 2
  noise_half_life: 100000
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip: 1
  warmup_steps: 200
  decay_share: 0.6
seq2seq:
  embedding: 512
  hidden: 1024
  tied: true
  dropout: 0.3
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip: 1
  warmup_steps: 200
  decay_share: 0.6
evaluation:
  samples: 100000
  temperatures: [0.5, 0.7, 0.85, 1.0, 1.2]
  interpolations: 200
  neighbours: 1000
  max_reference: 200000
gpt:
  max_steps: 5000
