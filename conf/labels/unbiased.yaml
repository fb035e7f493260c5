# The control: gold's own judgement.
bias:
  length: 0.0
  agreement: 0.0
