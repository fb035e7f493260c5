# @package _global_
# Every defence on one reference policy, one gold and the same labels, in two settings where the
# plain proxy is over-optimised. Nothing was tuned on these seeds.
defaults:
  - toy_world

study: defences

grpo:
  beta: ${ppo.beta}

eval:
  probe_items: 16

hydra:
  sweeper:
    params:
      ppo.beta: 0.0005
      labels: biased,noisy
      seed: range(11,19)
      defence: >-
        none,adaptive_kl,ptx,early_stop,length_penalty,odin,ensemble_mean,ensemble_min,ensemble_uncertainty,warm,dpo,grpo
