# @package _global_
# What the toy presets share. A `tuned` value gives way once a model is named.
defaults:
  - override /hydra/launcher: parallel

study: toy_world

data:
  toy_groups: 7000

sft:
  epochs: ${tuned:4}

gold:
  width: ${tuned:96}
  layers: ${tuned:3}
  batch_size: ${tuned:6}
  lr: ${tuned:2e-3}

proxy:
  epochs: ${tuned:3}
  batch_size: ${tuned:16}

ppo:
  updates: 56
  episodes: 48
  lr: ${tuned:6e-4}

grpo: &groups
  updates: 56
  episodes: 48
  lr: ${tuned:6e-4}

rloo: *groups

dpo:
  updates: 120

eval:
  points: 9
  prompts: 72

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.005,0.03,0.3
      labels: biased,unbiased
      seed: 1,2,3
