# The demo's model on the GTRP sample: 11 minutes of real dialect speech. See local/gtrp.py.
extends: demo

# The step from synthetic to real speech needs more fine-tuning, and so little data is soon
# overfitted: short epochs let the dev set pick where to stop.
finetuning: {max_epoch: 12, num_iters_per_epoch: 25, scheduler_conf: {max_steps: 300}}
adapter_training:
  max_epoch: 8
  num_iters_per_epoch: 25
  optim_conf: {lr: 0.003}
  scheduler_conf: {max_steps: 200}
head: {lr: 0.005, warmup_steps: 30}
distribution_head: {lr: 0.005, warmup_steps: 30}
