# Whisper-tiny on the spliced Speech Accent Archive, sized for two cores. See local/accents.py.
extends: whisper

training: {optim_conf: {fused: true}}
adapter_training: {max_epoch: 1, accum_grad: 1, batch_size: 1} # on a GPU too
finetuning: {optim_conf: {lr: 0.0001}}
comparison:
  head_rows: false
  trial_share: 0.1
  # What the search found with seed 0. `rates: null` runs it again.
  rates: {finetuned: 0.0001, lora: 0.0021, gloria_constant: 0.0021, gloria: 0.0021, joint: 0.0021}
head: {max_epoch: 10}
