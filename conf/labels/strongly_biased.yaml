# The same tastes as `biased`, only stronger.
bias:
  length: 1.3
  agreement: 3.0
