# @package _global_
# A current chat model under GRPO, for one 80 GB GPU. Gold is a ready-made reward model, and the
# proxy learns from the simulated labeller. `dry_run=true` shows what it needs.
defaults:
  - override /labels: biased

study: chat_gpu
optimiser: grpo
micro_batch: 8
gradient_checkpointing: true
scoring_precision: bfloat16
tf32: true

data:
  path: ${if_pairs_are_needed:Anthropic/hh-rlhf,null}  # only its prompts are trained on

policy:
  name: Qwen/Qwen3-1.7B
  template_arguments:
    enable_thinking: false

sft:
  epochs: 0

gold:
  name: Skywork/Skywork-Reward-V2-Qwen3-4B
  train: false

labels:
  pairs: 16000

proxy:
  name: Qwen/Qwen3-0.6B
  batch_size: 32
  precision: bfloat16

grpo: &groups
  updates: 400
  episodes: 128
  epochs: 1
  precision: bfloat16

rloo: *groups

ppo:
  updates: 400
  episodes: 128
  epochs: 1
  value_model: shared
  precision: bfloat16

dpo:
  updates: 500
  precision: bfloat16

eval:
  points: 12
  prompts: 192

hydra:
  sweeper:
    params:
      grpo.beta: 0,0.01,0.05
