# @package _global_
# The toy study's whole path in under a minute. Its models are too small for its curves to matter.
study: smoke

data:
  toy_demonstrations: 1600
  toy_groups: 160

policy:
  width: 32
  layers: 1
  max_reply_tokens: ${tuned:28}

sft:
  lr: ${tuned:1e-2}

gold:
  width: ${tuned:48}
  layers: 1
  batch_size: ${tuned:4}

calibration:
  prompts: 16
  samples: 4

labels:
  pairs: 128
  held_out_pairs: 32

ppo:
  updates: 4
  episodes: 16
  lr: ${tuned:1e-3}

grpo: &groups
  updates: 4
  episodes: 16
  group: 4
  lr: ${tuned:1e-3}

rloo: *groups

dpo:
  updates: 4
  lr: ${tuned:1e-3}

best_of_n:
  samples: 8
  max_n: 4

eval:
  points: 2
  prompts: 12
  samples: 3
  probe_items: 8

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.3
      seed: 1,2
