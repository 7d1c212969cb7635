# Whisper-tiny on the spliced Speech Accent Archive, sized for two cores. See local/accents.py.
extends: whisper

training: {optim_conf: {fused: true}}
adapter_training: {max_epoch: 1, accum_grad: 1}
finetuning: {optim_conf: {lr: 0.0001}}
comparison: {trial_share: 0.1}
head: {max_epoch: 10}
