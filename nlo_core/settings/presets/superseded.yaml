# By revision, the values that the next one changed. A run goes on under the revision that it began with.
1:
  cpu:
    encoder: {epochs: 2, min_steps: 300, max_steps: 1000, batch_size: 128}
    decoder: {direct: false, gated: false, vector_scale: 1, noise: 1.2, learning_rate: 0.004}
    sampling: {noise: 0}
  gpu:
    encoder: {task_weight: 0}
    decoder: {direct: false, gated: false, vector_scale: 1}
    sampling: {noise: 0}
  paper:
    encoder: {task_weight: 0}
2:
  demo:
    corpus: &half {reference_share: 0.45, max_valid: null, max_reference: null}
    sampling: &unconstrained {real_words: false, no_loops: false}
  cpu:
    corpus: *half
    encoder: {fit_width: false}
    decoder: {keep_bleu: null}
    sampling: *unconstrained
  gpu:
    corpus: {reference_share: 0.2}
    encoder: {fit_width: false}
    decoder: {keep_bleu: null}
    sampling: *unconstrained
