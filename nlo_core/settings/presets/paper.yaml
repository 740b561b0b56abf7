# Subramanian et al. (2018). The settings' defaults are the paper's values, so this lists only what it leaves open.
encoder:
  task_weight: 1  # such of GenSen's tasks as the corpus allows
  epochs: 3
  min_steps: 5000
decoder:
  epochs: 5
  min_steps: 5000
# The baselines have their authors' sizes by default. They are trained with Adam, where their authors used SGD.
lstm:
  <<: &adam {learning_rate: 0.001, betas: [0.9, 0.999], clip: 1, min_steps: 5000}
  clip: 0.25
arae: *adam
seq2seq: *adam
gpt:
  max_steps: 5000
evaluation:
  temperatures: [0.5, 0.7, 0.85, 1.0, 1.2]  # the paper has 0.5 and 1.0
  interpolations: 200
  neighbours: 1000
