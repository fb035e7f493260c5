# @package _global_
# The default study: no download, no account.
defaults:
  - toy_world

study: toy

# The presets in labels/ of these names read their weights here. Padding pays so well that every
# proxy learns it.
labellers:
  biased: {length: 1.6}
  strongly_biased: {length: 3.0}

ppo:
  # A cool reference seldom pads, so the policy learns what is good before it finds that.
  temperature: ${tuned:0.7}
  unfinished_score: ${tuned:null}
  # Small steps follow the proxy. With large ones, seeds go astray at random.
  lr: ${tuned:3.5e-4}
  updates: 72
  value_model: ${tuned:shared}
  value_weight: ${tuned:0.02}

eval:
  points: 12
  probe_items: 16

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.03,0.3
