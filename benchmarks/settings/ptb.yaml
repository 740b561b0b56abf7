# The Penn Treebank's language-modelling benchmark: its own words, with every sentence kept.
#   nlo train train.txt --valid valid.txt --reference test.txt --config benchmarks/settings/ptb.yaml --out runs/ptb
preset: cpu
systems: [ngram, nnlm, rnn, gru, lstm, transformer]
# The benchmark fixes the vocabulary, so no rare name may be left out of it.
corpus: {max_words: 100, drop_overlap: false, personal: keep}
tokeniser: {kind: tokenized, size: 10000, min_count: 1}
nnlm: {epochs: 1.5, batch_size: 48, learning_rate: 0.008}
lstm: {epochs: 3, batch_size: 32, learning_rate: 0.008, embedding_drop: 0, weight_drop: 0.1}
rnn: {epochs: 3, batch_size: 32}
gru: {epochs: 3, batch_size: 32}
transformer: {epochs: 3, batch_size: 32}
# Only the perplexities matter here, so outlines get a token effort.
prior: gmm
encoder: {steps: 25}
decoder: {steps: 25}
evaluation: {samples: 200, temperatures: [1.0], beam: null, reconstructions: 100, interpolations: 0, neighbours: 0}
