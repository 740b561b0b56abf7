# The paper's Table 1: a decoder for each noise radius, all over one GAN.
version: 1
search: grid
objective: {samples: 10000, temperature: 1.0}
halving: {rungs: 1}  # the trials share their GAN, so stopping one early would save nothing
settings:
  decoder.noise: {values: [0, 0.5, 0.75, 1, 1.25], relative: true}
