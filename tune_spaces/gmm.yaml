# The Gaussian mixture, under one decoder. At a low FPPL the prior supplies most of the variety.
version: 1
search: optuna
objective: {samples: 10000, fppl: 0.5}
settings:
  gmm.components: {low: 4, high: 256, log: true}
  gmm.spread: {low: 0.001, high: 0.3, log: true}
  sampling.noise: [0, 0.5, 0.75, 1]
