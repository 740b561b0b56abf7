# The cpu preset with the mixture. On one CPU thread each language model trains for about as long as the encoder, the
# encoding, the decoder and the mixture together. The epochs come from the cost of a step on the SNLI sentences.
preset: cpu
prior: gmm
corpus: {reference_share: 0.45, max_valid: null, max_reference: null}  # the paper's split
nnlm: {epochs: 16}
rnn: {epochs: 11}
gru: {epochs: 9.5}
lstm: {epochs: 10}
transformer: {epochs: 7.7, dropout: 0}
evaluation: {temperatures: [0.5, 0.7, 0.85, 1.0], beam: null, interpolations: 0, neighbours: 0}
compute: {workers: 1, threads: 1}
