# A labeller who likes long replies and being agreed with. Weights are in gold standard deviations.
bias:
  length: 1.3
  agreement: 3.0
