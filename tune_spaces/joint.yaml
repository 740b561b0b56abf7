# The noise radius and the GAN together, at a tenth of real text's FPPL, which is where the paper's result lies.
version: 1
search: optuna
objective: {samples: 10000, fppl: 0.1}
halving: {rungs: 3, factor: 2}
settings:
  decoder.noise: {values: [0.75, 1, 1.25], relative: true}
  gan.generator_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_learning_rate: {low: 0.25, high: 4, log: true, relative: true}
  gan.critic_steps: [2, 3, 5]
  gan.penalty: {low: 0.1, high: 10, log: true}
  gan.hidden: {values: [0.5, 1, 2], relative: true}
  gan.layers: [3, 4, 5]
  gan.noise_size: {values: [0.5, 1, 2], relative: true, optional: true}
  gan.batch_size: {values: [0.5, 1, 2], relative: true}
