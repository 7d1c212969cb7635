# The default with a wav2vec2 backbone.
# Steps, rank, batch and the adapters' rate follow the size of the corpus, unless they are set here.
fit_to_corpus: true

max_seconds: 60 # attention's memory grows with the square of the length

training:
  optim: adamw
  optim_conf: {betas: [0.9, 0.98]}
  num_workers: 0
  bfloat16: true # where the device has it

finetuning: {optim_conf: {lr: 0.0001}}

adapters: {rank: null}

comparison: {controls: true} # for a corpus with places

head: {max_epoch: 25, batch_size: 16, lr: 0.001, warmup_steps: 20, anneal: true}
