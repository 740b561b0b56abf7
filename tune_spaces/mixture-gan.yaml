# For `embeddings`: the decoder's noise radius, and the GAN that corrects the mixture's draws.
version: 1
search: optuna
objective: {samples: 5000, temperature: 0, max_copies: 0.05}
halving: {rungs: 2, factor: 2}
settings:
  decoder.noise: {values: [0.5, 1, 2], relative: true}
  gan.generator_learning_rate: {low: 0.25, high: 8, log: true, relative: true}
  gan.critic_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.penalty: {low: 0.1, high: 10, log: true}
  gan.hidden: {values: [1, 2, 4], relative: true}
