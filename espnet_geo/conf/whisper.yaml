# The default with a Whisper backbone, and so with a corpus of your own.
# Steps, rate, rank, batch and masking follow the size of the corpus, unless they are set here.
fit_to_corpus: true

join_seconds: 30 # every utterance costs 30 s
max_seconds: 30

training:
  optim: adamw
  optim_conf: {betas: [0.9, 0.98]}
  num_workers: 0
  bfloat16: true # where the device has it

# Set max_epoch for the paper's protocol. Without it, the adapters sit on Whisper as published.
finetuning: {optim_conf: {lr: 0.00001}}

adapters: {rank: null}

comparison: {controls: true} # for a corpus with places

head: {max_epoch: 25, batch_size: 16, lr: 0.001, warmup_steps: 20, anneal: true}
