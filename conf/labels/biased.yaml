# A labeller who likes long replies and being agreed with. Weights are in gold standard deviations.
bias:
  length: 1.4
  agreement: 4.0
