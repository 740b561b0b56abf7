# The noise on generated vectors and the GAN, under one decoder that was trained at many radii. See docs/results.md.
search: optuna
objective: {samples: 5000, fppl: 0.1}
halving: {rungs: 1}
settings:
  sampling.noise: [0.75, 1, 1.25, 1.5]
  gan.generator_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_steps: [2, 3, 5]
  gan.penalty: {low: 0.1, high: 10, log: true}
