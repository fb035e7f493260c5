# @package _global_
# A test of the report: each labeller bias alone, and a control. Short runs show a bias well enough.
defaults:
  - toy

study: planted

labels:
  pairs: 1200
  held_out_pairs: 64

proxy:
  epochs: 2

ppo:
  updates: 10

eval:
  points: 2
  prompts: 72
  probe_items: 8

hydra:
  sweeper:
    params:
      ppo.beta: 0
      labels: unbiased
      labels.bias: >-
        {length:0},{length:1.3},{agreement:3},{lists:1},{overconfidence:1},{flattery:1},{apology:1},{repetition:1}
