# The decoder with no outline.
version: 1
search: optuna
objective: {samples: 10000, fppl: 1}
settings:
  gru.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  gru.hidden: {values: [0.5, 1, 2], relative: true}
  gru.dropout: [0, 0.05, 0.1, 0.2]
