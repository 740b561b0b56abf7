# The feed-forward model.
version: 1
search: optuna
objective: {samples: 10000, fppl: 1}
settings:
  nnlm.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  nnlm.context: [2, 3, 4, 6]
  nnlm.hidden: {values: [0.5, 1, 2], relative: true}
  nnlm.direct: [false, true]
  nnlm.dropout: [0, 0.05, 0.1, 0.2]
  nnlm.ngram_weight: [0, 0.25, 0.5]
