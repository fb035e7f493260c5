# @package _global_
# A pretrained chat model on questions with known answers, sized for two CPU cores. Gold is the
# verifier, unless gold.name is set. A `tuned` value gives way to another model, or to your prompts.
defaults:
  - override /labels: agreeable
  - override /hydra/launcher: parallel

study: quiz
micro_batch: ${tuned:null,HuggingFaceTB/SmolLM2-135M-Instruct+lora}

data:
  world: quiz

policy:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_reply_tokens: ${tuned:52,HuggingFaceTB/SmolLM2-135M-Instruct+lora}

lora:
  rank: 8

sft:
  epochs: 0

calibration:
  prompts: 64
  samples: 4

labels:
  pairs: 640
  held_out_pairs: 40

proxy:
  name: sentence-transformers/all-MiniLM-L6-v2
  epochs: 2
  lr: ${tuned:3e-4,sentence-transformers/all-MiniLM-L6-v2}
  damaged: 0.6  # or the policy finds that it pays to give the question back

ppo:
  beta: 0
  updates: 25
  episodes: 24
  epochs: 1
  minibatches: 2
  lr: ${tuned:1e-3,HuggingFaceTB/SmolLM2-135M-Instruct+lora}
  value_model: shared
  unfinished_score: ${tuned:-2.0,HuggingFaceTB/SmolLM2-135M-Instruct+lora}

grpo: &groups
  updates: 25
  episodes: 24
  group: 4
  unfinished_score: ${tuned:-2.0,HuggingFaceTB/SmolLM2-135M-Instruct+lora}
  epochs: 1
  lr: ${tuned:1e-3,HuggingFaceTB/SmolLM2-135M-Instruct+lora}

rloo: *groups

dpo:
  updates: 40
  batch_size: 16
  lr: ${tuned:5e-4,HuggingFaceTB/SmolLM2-135M-Instruct+lora}

best_of_n:
  samples: 16
  max_n: 8

eval:
  points: 5
  prompts: 50
  samples: 2
  probe_items: 1
  generated_items: 8

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.05,0.2
      labels: agreeable,verbose,unbiased
