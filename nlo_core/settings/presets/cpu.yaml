# The defaults: a small model for a laptop. Step counts are bounded, so a larger corpus does not train for longer.
# The baselines train for at least as long as the encoder, the decoder and the GAN together.
with_decoder:
  transformer:
    decoder: {layers: 2, learning_rate: 0.003}
  causal-lm:  # what two cores get through in about 15 minutes with distilgpt2
    decoder:
      lora_rank: 16
      epochs: 2.5  # more overfits a small corpus
      min_steps: 100
      max_steps: 800
      steps: null
      batch_size: 20
      learning_rate: 0.0015
      warmup_steps: 30
    evaluation:
      samples: 1000
      temperatures: [0.7]
      beam: null
      reconstructions: 500
      interpolations: 0
      neighbours: 0
      steered_samples: 300
      pairs: 200
