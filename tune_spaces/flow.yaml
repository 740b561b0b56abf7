# Flow matching, under one decoder. At a low FPPL the prior supplies most of the variety.
version: 1
search: optuna
objective: {samples: 10000, fppl: 0.5}
halving: {rungs: 3, factor: 2}
settings:
  flow.learning_rate: {low: 0.3, high: 3, log: true, relative: true}
  flow.hidden: {values: [0.5, 1, 2], relative: true}
  flow.blocks: [1, 2, 3, 4]
  sampling.noise: [0, 0.5, 0.75, 1]
