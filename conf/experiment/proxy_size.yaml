# @package _global_
# Does a larger proxy raise the peak? Each is a new model, taught the language first.
defaults:
  - toy_world

study: proxy_size

hydra:
  sweeper:
    params:
      ppo.beta: 0
      labels: unbiased
      seed: range(11,16)
      proxy.width: 16,32,64
