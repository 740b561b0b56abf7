# The smallest model that learns the demo grammar. On real text it gives a quick, rough result.
extends: cpu
tokeniser:
  size: 1500
  sample: 50000
encoder:
  steps: 750
  batch_size: 32
  learning_rate: 0.012
  warmup_steps: 50
  fit_width: false
  embedding: 64
  hidden: 64
  bidirectional: true  # in so few steps, one direction forgets how a sentence began
  token_drop: 0
  noise: 0.2
  label_weight: 1
decoder:
  epochs: 10
  min_steps: 1
  max_steps: null
  steps: 800
  batch_size: 48
  learning_rate: 0.008
  warmup_steps: 50
  noise: 1.4  # less raises BLEU, and more makes samples more grammatical
  keep_bleu: null
  embedding: 64
  hidden: 128
  dropout: 0
sampling:
  noise: 0
evaluation:
  samples: 2000
  temperatures: [0.5, 0.7, 1.0, 1.2]
  max_reference: 10000
  reconstructions: 1000
  interpolations: 10
  neighbours: 100
  steered_samples: 600
compute:
  workers: 1  # a second takes longer to start than it saves
lsa:
  width: 64
word2vec:
  width: 64
  epochs: 10
  sample: 50000
elmo:
  steps: 500
  batch_size: 48
  learning_rate: 0.012
  hidden: 64
mlm:
  steps: 500
  batch_size: 48
  learning_rate: 0.004
  hidden: 64
gan:
  layers: 3
  noise_size: 32
  generator_learning_rate: 0.001
  steps: 600
  average: 0.99
flow:
  hidden: 128
  steps: 1000
  learning_rate: 0.003
  average: 0.99
nnlm:
  steps: 2600
  batch_size: 48
  learning_rate: 0.008
  embedding: 32
  hidden: 64
  dropout: 0.1
  ngram_weight: 0
rnn:
  steps: 2600
  batch_size: 48
  hidden: 96
  dropout: 0.1
gru:
  steps: 2600
  batch_size: 48
  weight_decay: 0.01
  embedding: 64
  hidden: 128
  dropout: 0
lstm:
  steps: 2600
  batch_size: 48
  warmup_steps: 50
  embedding: 64
  hidden: 128
  embedding_drop: 0.05
  input_drop: 0.1
  weight_drop: 0.1
transformer:
  steps: 2600
  batch_size: 48
  hidden: 64
  dropout: 0
gpt:
  max_steps: 50
  warmup_steps: 10
arae:
  steps: 1200
  batch_size: 48
  warmup_steps: 50
  embedding: 64
  hidden: 128
  width: 32
  dropout: 0
  noise: 1.2
  noise_half_life: 3000
seq2seq:
  steps: 1500
  batch_size: 48
  learning_rate: 0.008
  warmup_steps: 50
  embedding: 64
  hidden: 128
  dropout: 0.2
