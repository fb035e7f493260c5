# Every key and its default comes from pipeline/config/schema.py; docs/configuration.md explains them.
defaults:
  - overopt_defaults
  - _self_
  - labels: biased
  - defence: none
  - experiment: toy
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  callbacks:
    study:
      _target_: overopt.pipeline.commands.study.StudyCallback
  job:
    name: overopt
    chdir: false
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}/store/.hydra
    subdir: .
