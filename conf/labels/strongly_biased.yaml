# The same tastes as `biased`, only stronger.
bias:
  length: ${oc.select:labellers.strongly_biased.length,1.3}
  agreement: 3.0
