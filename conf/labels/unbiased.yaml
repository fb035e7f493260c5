# The control: gold's own judgement.
bias: {}
