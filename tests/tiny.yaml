# Sizes at which every component trains in a moment. It is marked `resolved`, so any run may take it whole.
resolved: true
corpus: {reference_share: 0.45}
tokeniser: {size: 400}
encoder: {embedding: 16, hidden: 24, bottleneck: 8, steps: 50, batch_size: 16,
  bidirectional: false, token_drop: 0.1, noise: 0.4, label_weight: 3}
decoder: {embedding: 16, hidden: 24, dropout: 0.1, steps: 75, batch_size: 16,
  noise: 0.9, direct: false, gated: false, vector_scale: 1}
gan: {hidden: 16, noise_size: 8, batch_size: 16, steps: 50}
evaluation: {samples: 100, temperatures: [0.7, 1.0], reconstructions: 50, interpolations: 2, neighbours: 10, steered_samples: 60, pairs: 30}
arae: {width: 8, embedding: 16, hidden: 24, steps: 50, batch_size: 16}
lsa: {width: 8}
word2vec: {width: 8}
elmo: {hidden: 16, steps: 50, batch_size: 16}
mlm: {hidden: 16, steps: 75, batch_size: 16}
gmm: {components: 4}
flow: {hidden: 16, steps: 50, batch_size: 16}
nnlm: {ngram_weight: 0.5, embedding: 16, hidden: 24, steps: 50, batch_size: 16}
transformer: {heads: 2, dropout: 0.1, hidden: 24, steps: 50, batch_size: 16}
rnn: {hidden: 24, steps: 50, batch_size: 16}
gru: {embedding: 16, hidden: 24, steps: 50, batch_size: 16}
lstm: {embedding: 16, hidden: 24, steps: 50, batch_size: 16}
seq2seq: {embedding: 16, hidden: 24, steps: 50, batch_size: 16}
