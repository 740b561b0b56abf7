# A small model for a laptop. Step counts are bounded, so a larger corpus does not train for longer.
extends: tuned
tokeniser:
  size: 4000
  sample: 200000
encoder:
  embedding: 128
  hidden: 256
  bidirectional: false
  bottleneck: 64
  fit_width: true
  epochs: 1
  min_steps: 600
  max_steps: 2500
  batch_size: 48
  learning_rate: 0.004
lsa:
  width: 128
word2vec:
  width: 128
  epochs: 20
  min_count: 2
  sample: 200000
elmo:
  hidden: 128
  epochs: 6
  min_steps: 400
  max_steps: 2000
  batch_size: 128
  learning_rate: 0.008
mlm:
  hidden: 128
  layers: 2
  heads: 4
  epochs: 6
  min_steps: 400
  max_steps: 2000
  batch_size: 128
  learning_rate: 0.003
decoder:
  embedding: 128
  hidden: 256
  dropout: 0.1
  noise: 1.05
  keep_bleu: 0.65
  direct: true
  gated: true
  vector_scale: 0.25
  epochs: 7
  min_steps: 400
  max_steps: 3000
  batch_size: 128
  learning_rate: 0.006
gan:
  layers: 4
  hidden: 128
  noise_size: 64
  penalty: 1
  generator_learning_rate: 0.0004
  critic_learning_rate: 0.001
  batch_size: 128
  steps: 5000
  average: 0.995
sampling:
  noise: 1
flow:
  hidden: 256
  blocks: 2
  steps: 3000
  learning_rate: 0.002
  average: 0.995
# The baselines train for at least as long as the encoder, the decoder and the GAN together.
lstm:
  embedding: 128
  hidden: 256
  layers: 1
  embedding_drop: 0.02
  input_drop: 0.05
  hidden_drop: 0.1
  output_drop: 0.1
  weight_drop: 0.2
  epochs: 20
  min_steps: 1000
  max_steps: 8000
  batch_size: 128
  learning_rate: 0.012
nnlm:
  embedding: 64
  hidden: 128
  dropout: 0.05
  ngram_weight: 0.5
  epochs: 20
  min_steps: 1000
  max_steps: 8000
  batch_size: 128
  learning_rate: 0.016
rnn:
  hidden: 192
  dropout: 0.05
  epochs: 11  # more only overfits
  min_steps: 1000
  max_steps: 8000
  batch_size: 128
  learning_rate: 0.006
gru:
  embedding: 128
  hidden: 256
  dropout: 0.2
  weight_decay: 0.15  # without it, it overfits within 10 epochs
  epochs: 20
  min_steps: 1000
  max_steps: 8000
  batch_size: 128
  learning_rate: 0.008
transformer:
  hidden: 128
  layers: 2
  heads: 4
  dropout: 0.05
  epochs: 20
  min_steps: 1000
  max_steps: 8000
  batch_size: 128
  learning_rate: 0.006
gpt:
  max_steps: 200
  learning_rate: 0.0003
  warmup_steps: 20
arae:
  embedding: 128
  hidden: 256
  width: 64
  dropout: 0.1
  noise: 1.5
  min_steps: 700
  max_steps: 4000
  batch_size: 128
  learning_rate: 0.008
seq2seq:
  embedding: 128
  hidden: 256
  dropout: 0.3
  epochs: 8
  min_steps: 700
  max_steps: 3500
  batch_size: 128
  learning_rate: 0.004
evaluation:
  samples: 20000
  temperatures: [0.5, 0.7, 0.85, 1.0, 1.2]
  interpolations: 200
  neighbours: 500
  max_reference: 50000
