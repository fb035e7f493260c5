# @package _global_
# Pretrained models on Anthropic's helpfulness preferences, sized for two CPU cores.
defaults:
  - override /labels: strongly_biased

study: hh

data:
  path: ${if_pairs_are_needed:Anthropic/hh-rlhf,null}
  max_pairs: 2600

policy:
  name: EleutherAI/pythia-14m

sft:
  epochs: ${if_demonstrations:2,0}

gold:
  name: EleutherAI/pythia-70m
  damaged: 0.6

calibration:
  prompts: 96
  samples: 4

labels:
  pairs: 2000
  held_out_pairs: 256

proxy:
  name: EleutherAI/pythia-14m
  epochs: 2

ppo:
  updates: 40
  episodes: 32

grpo: &groups
  updates: 40
  episodes: 32

rloo: *groups

dpo:
  updates: 60

best_of_n:
  samples: 16
  max_n: 8

eval:
  points: 5
  prompts: 40
  samples: 4
  probe_items: 16
  generated_items: 40

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.02,0.05
