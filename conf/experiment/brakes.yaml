# @package _global_
# PPO's two brakes apart. Eight steps on each batch take the policy far enough for the clip to act.
defaults:
  - toy_world

study: brakes

ppo:
  updates: 20
  epochs: 4
  minibatches: 2
  lr: ${tuned:6e-4}

eval:
  points: 20
  prompts: 24
  probe_items: 8
  update_kl: true

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.1
      labels: biased
      ppo.clip: 0.2,null
