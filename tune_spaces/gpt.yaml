# Fine-tuning a pretrained GPT, which brings outside data. It samples slowly, so the objective has fewer.
version: 1
search: grid
objective: {samples: 2000, fppl: 1}
settings:
  gpt.learning_rate: {values: [0.3, 1, 3], relative: true}
