# The default with a pretrained ESPnet backbone.
# Steps, rate, rank, batch and masking follow the size of the corpus, unless they are set here.
fit_to_corpus: true

training:
  optim: adamw
  optim_conf: {betas: [0.9, 0.98]}
  num_workers: 0

finetuning: {optim_conf: {lr: 0.0001}}

adapters: {rank: null}

comparison: {controls: true} # for a corpus with places

head: {max_epoch: 25, batch_size: 16, lr: 0.001, warmup_steps: 20, anneal: true}
