# @package _global_
# No preset: every key has its plain default. The command that makes a run again starts from here.
defaults:
  - override /labels: unbiased
