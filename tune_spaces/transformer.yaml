# The small Transformer.
version: 1
search: optuna
objective: {samples: 10000, fppl: 1}
settings:
  transformer.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  transformer.hidden: {values: [0.5, 1, 2], relative: true}
  transformer.layers: {values: [0.5, 1, 2], relative: true}
  transformer.dropout: [0, 0.05, 0.1, 0.2]
