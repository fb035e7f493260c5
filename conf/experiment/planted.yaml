# @package _global_
# A test of the report: each labeller bias alone, and a control. Short runs show a bias well enough.
defaults:
  - toy_world

study: planted

ppo:
  updates: 16

eval:
  points: 4
  probe_items: 8

hydra:
  sweeper:
    params:
      ppo.beta: 0
      labels: unbiased
      seed: range(11,16)
      labels.bias: >-
        {length:0},{length:1.3},{agreement:3},{lists:1},{overconfidence:1},{flattery:1},{apology:1},{repetition:1}
