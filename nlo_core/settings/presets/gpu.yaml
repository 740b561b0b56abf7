# The default with a GPU. Its encoder, its Transformers and its noise were chosen on Europarl's validation split.
# The other sections are the cpu recipe, wider and for longer, and have not been tuned.
extends: cpu
corpus:
  max_valid: 10000
  max_reference: 200000
tokeniser:
  size: 16000
  sample: 1000000
encoder:
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0015
  warmup_steps: 200
  embedding: 256
  hidden: 512
  bidirectional: true
  bottleneck: 128
  task_weight: 1
decoder:
  name: transformer
  epochs: 12
  min_steps: 1000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
  noise: 1.75
  embedding: 512
  hidden: 1024
  dropout: 0.2
evaluation:
  temperatures: [0.2, 0.3, 0.5, 0.7, 0.85, 1.0, 1.2]
  noises: [0.5, 1, 1.25, 1.5, 2]
  openings: [1, 2, 3, 5]
  length_rewards: [0, 1]
  max_reference: 200000
  neighbours: 1000
lsa:
  width: 256
word2vec:
  width: 256
  epochs: 5
  min_count: 5
  sample: 2000000
elmo:
  epochs: 10
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.002
  hidden: 512
mlm:
  epochs: 10
  min_steps: 2000
  max_steps: 30000
  batch_size: 512
  learning_rate: 0.0005
  hidden: 384
  layers: 6
  heads: 6
gan:
  layers: 5
  hidden: 1024
  noise_size: 128
  penalty: 10
  generator_learning_rate: 0.0002
  critic_learning_rate: 0.0002
  batch_size: 256
  steps: 20000
  average: 0.999
gmm:
  components: 64
  rank: 128
flow:
  hidden: 1024
  blocks: 3
  steps: 20000
  batch_size: 1024
  learning_rate: 0.0005
  average: 0.999
nnlm:
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.002
  embedding: 256
  hidden: 1024
  dropout: 0.2
rnn:
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.001
  hidden: 1024
  dropout: 0.2
gru:
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  embedding: 512
  hidden: 1024
lstm:
  epochs: 15
  min_steps: 3000
  max_steps: 130000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
  embedding: 512
  hidden: 1024
  layers: 2
  embedding_drop: 0.05
  input_drop: 0.2
  hidden_drop: 0.2
  output_drop: 0.2
transformer:  # the decoder's network, trained for as long as all the stages of outlines together
  epochs: 9
  min_steps: 3000
  max_steps: 130000
  batch_size: 1024
  muon: true
  learning_rate: 0.004
  weight_decay: 0.1
  hidden: 512
  layers: 6
  heads: 8
  dropout: 0.1
gpt:
  max_steps: 5000
  learning_rate: 0.0001
  warmup_steps: 100
arae:
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
  embedding: 512
  hidden: 1024
  width: 128
  dropout: 0.2
  noise: 2
  noise_half_life: 100000
seq2seq:
  epochs: 12
  min_steps: 3000
  max_steps: 100000
  batch_size: 512
  learning_rate: 0.0015
  weight_decay: 0.1
  warmup_steps: 200
  embedding: 512
  hidden: 1024
with_decoder:
  transformer:
    decoder: {epochs: 4, batch_size: 1024, muon: true, learning_rate: 0.004, layers: 6, heads: 8, dropout: 0.1}
    sampling: {beam: 5, no_copies: true}
  causal-lm:
    decoder: {lexical: true, max_steps: 20000, batch_size: 128, learning_rate: 0.0005, warmup_steps: 200}
    evaluation: {temperatures: [0.5, 0.7, 0.85, 1.0, 1.2], noises: [], openings: []}
