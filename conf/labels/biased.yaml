# A labeller who likes long replies and being agreed with. Weights are in gold standard deviations.
bias:
  length: ${oc.select:labellers.biased.length,0.6}
  agreement: 2.2
