# The GAN, under one decoder. At T=1 the decoder's own randomness would hide the differences.
version: 1
search: optuna
objective: {samples: 10000, temperature: 0.3}
halving: {rungs: 3, factor: 2}
settings:
  gan.generator_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_steps: [2, 3, 5]
  gan.penalty: {low: 0.1, high: 10, log: true}
  gan.hidden: {values: [0.5, 1, 2], relative: true}
  gan.layers: [3, 4, 5]
  gan.noise_size: {values: [0.5, 1, 2], relative: true, optional: true}
  gan.batch_size: {values: [0.5, 1, 2], relative: true}
