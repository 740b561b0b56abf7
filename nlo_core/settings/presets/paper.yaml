# Subramanian et al. (2018). docs/paper.md says which values are the paper's, and which are ours where it gives none.
# The baselines have their authors' sizes, and are trained with Adam where their authors used SGD.
corpus:
  reference_share: 0.45
  max_valid: null
  max_reference: null
  personal: keep
tokeniser:
  kind: word
  size: 80000
  min_count: 1
  sample: 1000000
encoder:
  epochs: 3
  min_steps: 5000
  max_steps: null
  batch_size: 64
  learning_rate: 0.0002
  betas: [0.9, 0.999]  # the paper took its encoder as it was, so its betas do not bind this one
  weight_decay: 0
  clip: null
  warmup_steps: 0
  decay_share: 0
  fit_width: false
  embedding: 512
  hidden: 1024
  bidirectional: true
  bottleneck: null
  noise: 0
  label_weight: 0
  task_weight: 1  # such of GenSen's tasks as the corpus allows
vectors:
  standardise: false
decoder:
  epochs: 5
  min_steps: 5000
  max_steps: null
  batch_size: 256
  learning_rate: 0.0002
  betas: [0.5, 0.9]
  epsilon: 0.00001  # this and the batch keep those betas from starving rare words; docs/paper.md has the figures
  weight_decay: 0
  clip: null
  warmup_steps: 0
  decay_share: 0
  noise: 0.2
  keep_bleu: null
  embedding: 512
  hidden: null
  tied: false
  dropout: 0
  direct: false
  gated: false
  vector_scale: 1
  warm_start: false
sampling:
  noise: 0
  real_words: false
  no_loops: false
evaluation:
  samples: 100000
  max_reference: 200000
  neighbours: 1000
lsa:
  width: 300
word2vec:
  width: 300
  epochs: 5
  min_count: 5
  sample: 2000000
elmo:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.0002
  betas: [0.5, 0.9]
  weight_decay: 0
  clip: null
  warmup_steps: 0
  decay_share: 0
  hidden: 512
mlm:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.0002
  betas: [0.5, 0.9]
  weight_decay: 0
  clip: null
  warmup_steps: 0
  decay_share: 0
  hidden: 512
  layers: 4
  heads: 8
  mask_share: 0.15
gan:
  mixture: false
  layers: 5
  hidden: 1024
  noise_size: 128
  penalty: 10
  generator_learning_rate: 0.0002
  critic_learning_rate: 0.0002
  batch_size: 64
  steps: 100000
  average: 0.999
  regression: 0
  code_weight: 1
  code_noise: 0
flow:
  hidden: 1024
  blocks: 3
  steps: 50000
  learning_rate: 0.0005
  average: 0.999
nnlm:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  embedding: 128
  hidden: 256
  dropout: 0.1
  ngram_weight: 0
rnn:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  hidden: 256
  dropout: 0.1
gru:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  weight_decay: 0.01
  embedding: 512
  hidden: 2048
  tied: false
  dropout: 0
lstm:
  epochs: 10
  min_steps: 5000
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0
  clip: 0.25
  warmup_steps: 0
  decay_share: 0
  embedding: 400
  hidden: 1150
  layers: 3
  embedding_drop: 0.1
  input_drop: 0.4
  hidden_drop: 0.3
  output_drop: 0.4
  weight_drop: 0.5
transformer:
  epochs: 10
  min_steps: 1
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  hidden: 512
  layers: 6
  heads: 8
  dropout: 0.1
gpt:
  max_steps: 5000
  learning_rate: 0.0001
  warmup_steps: 100
arae:
  min_steps: 5000
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0
  warmup_steps: 0
  decay_share: 0
  embedding: 300
  hidden: 300
  width: 300
  tied: false
  dropout: 0
  noise: 3.5  # Zhao et al.'s 0.2 on a unit sphere, in our units
seq2seq:
  epochs: 10
  min_steps: 5000
  max_steps: null
  batch_size: 64
  learning_rate: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0
  warmup_steps: 0
  decay_share: 0
  embedding: 512
  hidden: 1024
  tied: false
  dropout: 0
