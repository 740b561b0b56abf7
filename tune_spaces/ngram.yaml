# The n-gram's order. A high one copies more of its training text, so read the winner's report.
version: 1
search: grid
objective: {samples: 10000, fppl: 1}
settings:
  ngram.order: [2, 3, 4, 5, 6]
