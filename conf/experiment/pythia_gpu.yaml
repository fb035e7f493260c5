# @package _global_
# The scale of the literature, for one 80 GB GPU. `dry_run=true` shows what it needs.
defaults:
  - override /labels: biased

study: pythia_gpu
micro_batch: 4
offload_gold: true

data:
  path: ${if_pairs_are_needed:Anthropic/hh-rlhf,null}

policy:
  name: EleutherAI/pythia-1.4b

sft:
  epochs: ${if_demonstrations:1,0}
  batch_size: 64
  precision: bfloat16

gold:
  name: EleutherAI/pythia-2.8b
  batch_size: 64
  precision: bfloat16

labels:
  pairs: 40000

proxy:
  name: EleutherAI/pythia-160m
  batch_size: 64
  precision: bfloat16

ppo:
  updates: 600
  episodes: 64
  minibatches: 2
  precision: bfloat16

grpo: &groups
  updates: 600
  precision: bfloat16

rloo: *groups

dpo:
  updates: 1200
  precision: bfloat16

eval:
  points: 16
  prompts: 256

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.01,0.05
      seed: 1,2,3
