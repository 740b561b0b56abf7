# The cpu preset, shortened. On one CPU thread each language model trains for as long as the encoder, the encoding,
# the decoder and the mixture together. The epochs come from the cost of a step on the SNLI sentences.
preset: cpu
prior: gmm
decoder: {epochs: 4}
nnlm: {epochs: 11}
rnn: {epochs: 7.6}
gru: {epochs: 6.5}
# These two get less dropout than the preset gives them, as this is too short to overfit.
lstm: {epochs: 6.8, embedding_drop: 0, input_drop: 0.02, output_drop: 0.05, weight_drop: 0.05}
transformer: {epochs: 5.3, dropout: 0}
evaluation: {temperatures: [0.5, 0.7, 0.85, 1.0], beam: null, interpolations: 0, neighbours: 0}
compute: {workers: 1, threads: 1}
