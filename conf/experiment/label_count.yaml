# @package _global_
# Do more labels raise the peak?
defaults:
  - toy_world

study: label_count

hydra:
  sweeper:
    params:
      ppo.beta: 0
      labels: unbiased
      seed: range(11,16)
      labels.pairs: 250,1000,4000
