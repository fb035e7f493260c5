# @package _global_
# `hh` cut down to a few minutes, for trying out your own data, models and rewards.
defaults:
  - hh
  - override /labels: unbiased

study: short

data:
  max_pairs: 240

sft:
  epochs: ${if_demonstrations:1,0}

calibration:
  prompts: 16

labels:
  pairs: 96
  held_out_pairs: 32

proxy:
  epochs: 1

ppo:
  updates: 6
  episodes: 16

eval:
  points: 2
  prompts: 12
  probe_items: 4
  generated_items: null

hydra:
  sweeper:
    params:
      ppo.beta: 0.02
