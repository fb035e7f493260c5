# @package _global_
# The whole recipe on real models: the quiz, with a trained gold that is larger than the proxy. The
# verifier is recorded beside it as truth.
defaults:
  - quiz

study: chat

data:
  quiz_pairs: 400

gold:
  name: sentence-transformers/all-MiniLM-L12-v2
  batch_size: 4  # prompts, each with about five replies
  lr: ${tuned:1e-4,sentence-transformers/all-MiniLM-L12-v2}

hydra:
  sweeper:
    params:
      ppo.beta: 0,0.05,0.2
      labels: agreeable,verbose
