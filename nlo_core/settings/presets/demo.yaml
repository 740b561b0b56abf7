# The smallest model that learns the demo grammar. On real text it gives a quick, rough result.
extends: tuned
tokeniser:
  size: 1500
  sample: 50000
encoder:
  embedding: 64
  hidden: 128
  bidirectional: false
  bottleneck: 32
  steps: 500
  batch_size: 48
  learning_rate: 0.012
  warmup_steps: 50
lsa:
  width: 64
word2vec:
  width: 64
  epochs: 10
  min_count: 2
  sample: 50000
elmo:
  hidden: 64
  steps: 500
  batch_size: 48
  learning_rate: 0.012
mlm:
  hidden: 64
  layers: 2
  heads: 4
  steps: 500
  batch_size: 48
  learning_rate: 0.004
decoder:
  embedding: 64
  hidden: 128
  noise: 0.9
  steps: 1200
  batch_size: 48
  learning_rate: 0.008
  warmup_steps: 50
gan:
  layers: 3
  hidden: 128
  noise_size: 32
  generator_learning_rate: 0.001
  critic_learning_rate: 0.001
  batch_size: 128
  penalty: 1
  steps: 600
  average: 0.99
flow:
  hidden: 128
  blocks: 2
  steps: 1000
  learning_rate: 0.003
  average: 0.99
nnlm:
  embedding: 32
  hidden: 64
  steps: 2600
  batch_size: 48
  learning_rate: 0.008
rnn:
  hidden: 96
  steps: 2600
  batch_size: 48
  learning_rate: 0.006
gru:
  embedding: 64
  hidden: 128
  steps: 2600
  batch_size: 48
  learning_rate: 0.008
transformer:
  hidden: 64
  layers: 2
  heads: 4
  dropout: 0
  steps: 2600
  batch_size: 48
  learning_rate: 0.006
gpt:
  max_steps: 50
  learning_rate: 0.0003
  warmup_steps: 10
lstm:
  embedding: 64
  hidden: 128
  layers: 1
  embedding_drop: 0.05
  input_drop: 0.1
  hidden_drop: 0.1
  output_drop: 0.1
  weight_drop: 0.1
  steps: 2600
  batch_size: 48
  learning_rate: 0.012
  warmup_steps: 50
arae:
  embedding: 64
  hidden: 128
  width: 32
  noise: 1.2
  noise_half_life: 3000
  steps: 1200
  batch_size: 48
  learning_rate: 0.008
  warmup_steps: 50
seq2seq:
  embedding: 64
  hidden: 128
  dropout: 0.2
  steps: 1500
  batch_size: 48
  learning_rate: 0.008
  warmup_steps: 50
evaluation:
  samples: 2000
  temperatures: [0.5, 0.7, 1.0, 1.2]
  interpolations: 10
  neighbours: 100
  steered_samples: 600
  max_reference: 10000
  reconstructions: 1000
compute:
  workers: 1               # a second takes longer to start than it saves
