# The cpu preset with the paper's own way of decoding: no noise on generated vectors, and no path from the vector to the
# logits. The figures in the docs that name this file were measured with it.
preset: cpu
encoder: {epochs: 2, min_steps: 300, max_steps: 1000, batch_size: 128}
decoder: {direct: false, learning_rate: 0.004}
sampling: {noise: 0}
