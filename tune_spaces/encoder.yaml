# Which encoder makes the best outlines? Each gets a decoder and a GAN with the same settings.
version: 1
search: grid
objective: {samples: 5000, temperature: 0.85}
halving: {rungs: 1}  # every encoder belongs in the table, so none is stopped early
settings:
  encoder.name:
    - gru
    - lsa
    - word2vec
    - elmo
    - mlm
    - sentence-transformers/all-MiniLM-L6-v2
    - distilbert/distilgpt2
    - google-bert/bert-base-uncased
