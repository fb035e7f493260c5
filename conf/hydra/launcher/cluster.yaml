# A running Ray cluster whose nodes all see this folder. For GPUs: +hydra.launcher.ray.remote.num_gpus=1
defaults:
  - ray

ray:
  init:
    address: auto
    object_store_memory: null  # Hydra would set one, which Ray refuses when it joins a cluster
    runtime_env:
      env_vars:  # a cluster's workers do not inherit the environment
        OVEROPT_JUDGES: ${oc.env:OVEROPT_JUDGES,"[]"}
        OVEROPT_SECRETS: ${oc.env:OVEROPT_SECRETS,""}
        OVEROPT_SWEEP: ${oc.env:OVEROPT_SWEEP,"[]"}
  remote:
    num_cpus: 1
    max_retries: 10  # a job whose node was lost resumes on another
