# @package _global_
# Three rounds of 1,000 noisy labels. For one round of as many, add defence=none labels.pairs=3000.
defaults:
  - toy_world

study: relabel

eval:
  probe_items: 16

hydra:
  sweeper:
    params:
      ppo.beta: 0.0005
      labels: noisy
      seed: range(11,19)
      defence: relabel
