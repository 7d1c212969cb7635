# Whisper as the backbone, for some hours of speech. The default when --backbone is a Whisper model.

join_seconds: 20 # every utterance costs 30 s
max_seconds: 30

training:
  optim: adamw
  scheduler: warmuplr
  scheduler_conf: {warmup_steps: 20}
  batch_type: sorted
  batch_size: 2
  num_workers: 0
  max_epoch: 3

# Raise max_epoch for the paper's protocol. Without it, the adapters sit on Whisper as published.
finetuning: {max_epoch: 0, optim_conf: {lr: 0.00001}}

adapter_training: {optim_conf: {lr: 0.001}}

adapters: {rank: 16}

head: {max_epoch: 25, batch_size: 16, lr: 0.001, warmup_steps: 20, anneal: true}
