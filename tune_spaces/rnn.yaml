# The simple recurrent model.
version: 1
search: optuna
objective: {samples: 10000, fppl: 1}
settings:
  rnn.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  rnn.hidden: {values: [0.5, 1, 2], relative: true}
  rnn.dropout: [0, 0.05, 0.1, 0.2]
