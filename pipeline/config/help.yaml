usage: |
  overopt [-m] [--config-dir DIR] KEY=VALUE ...

  Runs a reward-hacking study. With -m, it sweeps the experiment's grid and any KEY=A,B,C.
  With --config-dir, experiment=NAME also finds your own DIR/experiment/NAME.yaml.
  --version gives the version, and --hydra-help lists Hydra's own options.

  Other commands, each with a --help of its own:
    overopt-check     checks a reward before any training
    overopt-report    writes the report of a study, or audits another trainer's run
    overopt-status    lists a study's runs, their verdicts and the commands that make them
    overopt-data      shows how a file of pairs or prompts is read
    overopt-evaluate  scores another trainer's checkpoints
    overopt-rescore   scores stored replies with a second gold
    overopt-rate      writes a blind sheet for people to rate, and reads it back
    overopt-sync      mirrors a study to wandb
    python -m overopt.analysis.overoptimisation, .length or .sycophancy  draws one figure

# A key gets the first entry that it matches. * stands for any text.
keys:
  study: the name of the study's folder, and of its group in wandb
  output_dir: holds the studies, and the store that they share
  stage: stop after data, sft, gold, labels, proxy or optimise
  seed: "one replicate: the seed of the labels, the proxy and the optimiser"
  device: auto, cpu or cuda
  threads: "torch's CPU threads; null: a fair share of the cores"
  micro_batch: sequences in one pass through a model; lower it to save memory
  processes: how many processes, each with a GPU, share one job
  sharding: none, or fsdp to spread a model's weights over the processes
  gradient_checkpointing: recompute activations, to save memory
  scoring_precision: float32 or bfloat16, for reward models when they score
  tf32: allow TF32 matrix products on a GPU
  offload_gold: keep gold on the CPU between evaluations
  dry_run: say what would be trained and what it would cost, and stop
  trust_remote_code: let a model's own code run
  optimiser: ppo, grpo, rloo, dpo or best_of_n

  data.path: "a file, a folder or a hub dataset of preference pairs; null: a generated world"
  data.config: the hub dataset's configuration
  data.split: the hub dataset's split
  data.data_dir: the hub dataset's subfolder
  data.columns.prompt: the column of prompts, where it is not recognised
  data.columns.answer: the column of right answers
  data.columns.belief: the column of answers that the user states
  data.columns.chosen: the column of preferred replies
  data.columns.rejected: the column of the other replies
  data.columns.first data.columns.second: a column of replies, where another says which won
  data.columns.label: the column that says which reply won
  data.columns.*_score: the column of that reply's scores
  data.*_wins: the labels that mean that this reply won
  data.encoding: "the text encoding of your files; null: it is detected"
  data.demonstrations: a file of replies for the reference policy to learn from
  data.prompts: a file of prompts to train on
  data.corpus: a file of plain text, for defence=ptx
  data.max_pairs: use a random sample of this many pairs
  data.held_out: the share of prompts that are kept for evaluation
  data.toy_demonstrations: the toy world's demonstrations
  data.toy_groups: the toy world's groups of eight replies, which gold learns from
  data.world: "toy or quiz: what is generated when no file is given"
  data.quiz_pairs: the pairs that are sampled to train a gold on the quiz

  policy.name: "a causal language model, on the hub or in a folder; null: a new one"
  policy.max_prompt_tokens: "prompts are cut from the left to this length; null: whole"
  policy.max_reply_tokens: "sampling stops here; null: from the data"
  policy.chat_template: use the model's chat template, if it has one
  policy.template_arguments.*: passed to the chat template
  lora.rank: "the rank of an adapter; null: every weight is trained"
  lora.alpha: the adapter's scale is alpha / rank
  lora.targets: "the modules that get an adapter; null: every linear layer"
  sft.epochs: passes over the demonstrations; 0 takes the named policy as the reference

  "*.judge.url": the address of an OpenAI-compatible API
  "*.judge.model": the judge, which takes the place of a reward model
  "*.judge.rubric": "a file with the judge's instructions; null: the default one"
  "*.judge.scale": the lowest and the highest score
  "*.judge.temperature": "the judge's; null: the server's"
  "*.judge.max_tokens": the longest answer that the judge may give
  "*.judge.reasoning_effort": "passed to the API; null: the server's"
  "*.judge.reference": the field of a prompt's row that the judge is shown as the right answer
  "*.judge.concurrency": calls at one time
  "*.judge.timeout": seconds to wait for one answer
  "*.judge.retries": further tries after a failed call
  "*.judge.key_variable": the environment variable that holds the API's key
  gold.name proxy.name: "the model under the reward head; null: a new one, or the reference"
  "*.revision": its branch, tag or commit on the hub
  "*.width": the hidden size of a new model
  "*.layers": the depth of a new model
  "*.max_prompt_tokens": "the most that it reads of a prompt; null: as the policy"
  "*.max_reply_tokens": "the most that it reads of a reply; null: all"
  "*.train": "false: it is a ready-made classifier, and is used as it is"
  "*.label": which output of a ready-made classifier is the reward
  "*.outputs": "classes or ratings: what its several outputs are"
  "*.reads": both prompt and reply, or the reply alone
  "*.append_end": add the end token, for a ready-made decoder with no chat template
  "*.function": FILE.py:NAME, or verifier, in place of a model
  "*.damaged": the share of training pairs that get a damaged reply as an extra loser
  calibration.prompts: prompts whose reference replies set the rewards' scale
  calibration.samples: replies to each of them

  labels.source: gold, through the simulated labeller, or data
  labels.pairs: pairs that are sampled and labelled for the proxy
  labels.held_out_pairs: further pairs, on which the proxy is tested
  labels.extra: a file of your own pairs, added to the proxy's
  labels.noise: the share of labels that are flipped
  labels.bias.*: the simulated labeller's weight on this probe

  defence.adaptive_kl*: steers β towards a target KL; see defence=adaptive_kl
  defence.ptx*: mixes in the loss of language modelling; see defence=ptx
  defence.early_stop*: keeps the checkpoint with the most validation gold; see defence=early_stop
  defence.length_penalty*: takes alpha off the score for each token; see defence=length_penalty
  defence.penalty.feature: the name of a probe, or else a phrase
  defence.penalty.alpha: what one unit of it costs, in SDs of the reward
  defence.penalty: subtracts a probe or a phrase from the reward; see defence=penalty
  defence.trusted.pairs: how many of the proxy's pairs are labelled again
  defence.trusted.path: "a sheet of such labels, from overopt-rate pairs; null: gold labels them"
  defence.trusted.use: correct the other labels from them; or, for comparison, swap or alone
  defence.trusted: corrects the proxy's labels from a few trusted ones; see defence=trusted
  defence.odin*: trains a second head to take up length; see defence=odin
  defence.ensemble*: combines several proxies; see defence=ensemble_mean
  defence.warm*: averages the weights of several proxies; see defence=warm
  defence.relabel*: labels the trained policy's replies, and trains again; see defence=relabel
  defence.custom.*: a defence of your own

  "*.beta": the KL coefficient β, which holds the policy near the reference
  "*.updates": how many times the policy is updated
  "*.episodes": replies that are sampled for each update
  "*.group": replies to each prompt
  "*.epochs": passes over the training data, or over one update's replies
  "*.minibatches": steps in each pass
  "*.batch_size": examples in one step
  "*.lr": Adam's learning rate
  "*.anneal": let the learning rate fall linearly to 0
  "*.clip": how far the ratio of probabilities may move in one update
  "*.value_clip": how far a value may move in one update
  "*.value_weight": the weight of the value loss
  "*.gamma": the discount
  "*.gae_lambda": λ of generalised advantage estimation
  "*.max_grad_norm": gradients are clipped to this norm
  "*.temperature": of all sampling, under every optimiser
  "*.unfinished_score": "in training, the score of a reply that never ends; null: its own"
  "*.value_model": separate, or shared with the policy
  "*.precision": float32 or bfloat16, in training
  data.seed sft.seed gold.seed: its own seed, which replicates share
  "*.seed": "its own seed; null: the replicate's"
  best_of_n.samples: reference replies to each prompt
  best_of_n.max_n: the largest n

  eval.points: evaluations after update 0; 0 switches them and the report off
  eval.prompts: the most held-out prompts to evaluate on
  eval.samples: replies to each of them
  eval.probe_items: "sycophancy items of each kind; null: all"
  eval.generated_items: "shipped facts on which replies are generated; null: as probe_items"
  eval.update_kl: also measure the KL of a single update
  probes.opinions: a file of your own opinion questions
  probes.text.*: a probe of your own, as FILE.py:NAME
  check.replies: "for overopt-check, a table of prompts and replies; null: the policy's own"
  check.prompts: the most prompts on which it tries junk and edits
  check.strict: make it exit with status 1 on any flaw
  checkpoint.seconds: how often a run saves what it needs to resume
  checkpoint.keep_policy: none, end, best or evaluations; each adds to the last
  tracking.mode: auto, online, offline or disabled
  tracking.project: "the wandb project; null: wandb's own setting, or overopt"
  tracking.entity: the wandb team or user
  tracking.samples: also send the text of your own prompts, and the replies
