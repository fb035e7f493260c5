# @package _global_
# The toy world: no download, no account.
study: toy

sft:
  epochs: 2

gold:
  width: 96
  layers: 3
  batch_size: 8
  lr: 2e-3

proxy:
  epochs: 2

ppo:
  updates: 80

hydra:
  sweeper:
    params:
      labels: biased,unbiased
      ppo.beta: 0,0.03,0.1,0.3
      seed: 1,2,3
