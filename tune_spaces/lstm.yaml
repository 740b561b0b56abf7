# The weight-dropped LSTM.
version: 1
search: optuna
objective: {samples: 10000, fppl: 1}
settings:
  lstm.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  lstm.hidden: {values: [0.5, 1, 2], relative: true}
  lstm.input_drop: {low: 0, high: 0.4}
  lstm.output_drop: {low: 0, high: 0.4}
  lstm.weight_drop: {low: 0, high: 0.5}
