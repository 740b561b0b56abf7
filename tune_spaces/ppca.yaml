# The low-rank mixture, under one decoder. With greedy decoding, the prior supplies all of the variety.
version: 1
search: optuna
objective: {samples: 5000, temperature: 0, max_copies: 0.05}
settings:
  ppca.rows: {low: 30, high: 400, log: true}
  ppca.rank: [8, 16, 32, 64]
  ppca.residual: {low: 0, high: 1.2}
  ppca.scale: {low: 0.8, high: 1.3}
  sampling.noise: [0, 0.25, 0.5]
