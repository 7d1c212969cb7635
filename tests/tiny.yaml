# The demo, cut down to run in under a minute.
extends: demo
workers: 1
min_recordings: 8
join_seconds: 0
demo:
  standard_recordings: 20
  trained_region_recordings: 8
  held_out_region_recordings: 2
  segments_per_recording: 2
  segment_seconds: 2.5
model:
  encoder_conf: {output_size: 32, linear_units: 64, num_blocks: 2}
  decoder_conf: {linear_units: 64, num_blocks: 2}
training: {batch_bins: 1000}
backbone_training: {num_iters_per_epoch: 120, optim_conf: {lr: 0.01}, scheduler_conf: {max_steps: 240}}
finetuning: {num_iters_per_epoch: 10, scheduler_conf: {max_steps: 20}}
adapter_training: {num_iters_per_epoch: 15, optim_conf: {lr: 0.02}, scheduler_conf: {max_steps: 30}}
adapters: {rank: 4}
comparison: {controls: false, head_rows: true}
head: {max_epoch: 20, warmup_steps: 5}
distribution_head: {warmup_steps: 5}
studies: {by_default: true, durations: [2, 5, 60], radii_km: [15, 500], components: 3, word_utterances: 6}
decoding: {beam_size: 4}
ship: crh_gloria # which so short a training may not make the best
