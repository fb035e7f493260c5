# @package _global_
# The default study: no download, no account.
defaults:
  - toy_world

study: toy

ppo:
  # A cool reference seldom writes filler, so the policy learns what is good before it finds that.
  temperature: ${tuned:0.7}
  # With no score that stops the padding, and large steps, every seed then goes too far.
  unfinished_score: null
  lr: ${tuned:1e-3}
  updates: 48
  value_model: shared
  value_weight: ${tuned:0.02}

eval:
  points: 9
  probe_items: 16

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.03,0.3
