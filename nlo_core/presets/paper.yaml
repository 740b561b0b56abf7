# Subramanian et al. (2018). Values marked "ours" are not in the paper, and nor is any left out here.
corpus:
  max_words: 50
  valid_share: 0.05        # ours: taken from the paper's held-out half
  reference_share: 0.45
tokeniser:
  kind: word
  size: 80000
encoder:                   # GenSen's architecture and such of its tasks as the corpus allows. Autoencoding is ours.
  name: gru
  embedding: 512
  hidden: 1024
  bidirectional: true
  bottleneck: null
  token_drop: 0.1          # ours
  task_weight: 1
  epochs: 3                # ours
  min_steps: 5000          # ours
  learning_rate: 0.0002
  betas: [0.5, 0.9]
vectors:
  standardise: false
decoder:
  embedding: 512
  hidden: null             # the vector itself is the first state
  tied: false
  noise: 0.2               # the paper has 0.12 for SNLI
  warm_start: false
  epochs: 5                # ours
  min_steps: 5000          # ours
  batch_size: 64           # ours
  learning_rate: 0.0002
  betas: [0.5, 0.9]
gan:
  layers: 5
  hidden: 1024
  critic_steps: 5
  penalty: 10
  generator_learning_rate: 0.0002
  critic_learning_rate: 0.0002
  betas: [0.5, 0.9]
  noise_size: 128          # ours
  batch_size: 64           # ours
  steps: 100000            # ours
  average: 0.999           # ours
  label_embedding: 128
lstm:                      # Merity et al.'s sizes and dropouts are the defaults. Adam in place of SGD is ours.
  learning_rate: 0.001
  betas: [0.9, 0.999]
  clip: 0.25
  min_steps: 5000
arae:                      # Zhao et al.'s sizes and noise are the defaults. Adam in place of SGD is ours.
  learning_rate: 0.001
  betas: [0.9, 0.999]
  clip: 1
  min_steps: 5000
seq2seq:                   # ours
  learning_rate: 0.001
  betas: [0.9, 0.999]
  clip: 1
  min_steps: 5000
evaluation:
  temperatures: [0.5, 0.7, 0.85, 1.0, 1.2]  # the paper has 0.5 and 1.0
  steered_samples: 3200
  interpolations: 200      # ours
  neighbours: 1000         # ours
  beam: 5
  samples: 100000          # ours
gpt:
  max_steps: 5000
