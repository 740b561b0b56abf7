# The cpu recipe, wider and for longer, on nearly all of the corpus. These values have not been tuned.
extends: tuned
corpus:
  max_valid: 10000
  max_reference: 200000
tokeniser:
  size: 16000
encoder:
  embedding: 256
  hidden: 512
  bottleneck: 128
  fit_width: true
  task_weight: 1
  epochs: 3
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0015
  warmup_steps: 200
lsa:
  width: 256
word2vec:
  width: 256
elmo:
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.002
mlm:
  hidden: 384
  layers: 6
  heads: 6
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0005
decoder:
  hidden: 1024
  dropout: 0.2
  noise: 1.5
  keep_bleu: 0.65
  direct: true
  gated: true
  vector_scale: 0.25
  epochs: 12
  min_steps: 1000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
gan:
  batch_size: 256
  steps: 20000
flow:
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
  hidden: 1024
  dropout: 0.2
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
transformer:
  layers: 4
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
  weight_decay: 0.1
  warmup_steps: 200
arae:
  embedding: 512
  hidden: 1024
  width: 128
  dropout: 0.2
  noise: 2
  noise_half_life: 100000
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
seq2seq:
  dropout: 0.3
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
evaluation:
  temperatures: [0.5, 0.7, 0.85, 1.0, 1.2]
  interpolations: 200
  neighbours: 1000
gpt:
  max_steps: 5000
with_decoder:
  causal-lm:
    decoder: {lexical: true, max_steps: 20000, batch_size: 128, learning_rate: 0.0005, warmup_steps: 200}
    evaluation: {samples: 20000, temperatures: [0.5, 0.7, 0.85, 1.0, 1.2], reconstructions: 2000}
