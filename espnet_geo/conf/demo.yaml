# A small model on synthetic speech, sized for two cores. docs/recipe.md describes each section.

workers: 4 # so small a model gains little from a second thread

demo:
  standard_recordings: 200
  trained_region_recordings: 60
  held_out_region_recordings: 30
  segments_per_recording: 6
  segment_seconds: 10

tokens: {size: 50, kind: bpe}

model:
  frontend_conf: {n_mels: 40, win_length: 400, hop_length: 160}
  encoder: conformer
  encoder_conf:
    output_size: 64
    attention_heads: 2
    linear_units: 256
    num_blocks: 3
    macaron_style: true
    cnn_module_kernel: 9
    rel_pos_type: latest
    # Few utterances are heard twice, and dropout is slow on a CPU.
    dropout_rate: 0.0
    positional_dropout_rate: 0.0
  decoder: transformer
  decoder_conf:
    attention_heads: 2
    linear_units: 256
    num_blocks: 1
    dropout_rate: 0.0
    positional_dropout_rate: 0.0
  model_conf: {ctc_weight: 0.7, report_cer: false, report_wer: false}

training:
  optim: adam
  optim_conf: {betas: [0.9, 0.98], fused: true}
  scheduler: tristagelr
  scheduler_conf: {warmup_ratio: 0.1, hold_ratio: 0.5, decay_ratio: 0.4, final_lr_scale: 0.05}
  batch_type: length
  batch_bins: 2500 # feature frames
  num_workers: 0
  max_epoch: 2

# Training from scratch magnifies rounding, which differs with the number of threads. On one, all
# the compared systems get the same start however many cores there are.
backbone_training:
  max_threads: 1
  num_iters_per_epoch: 400
  optim_conf: {lr: 0.004}
  scheduler_conf: {max_steps: 800}

# Long enough for the model to start telling dialects apart by itself. Adapters that have to make
# that step do so at a moment that rounding decides.
finetuning:
  max_threads: 1
  shuffle_within_batch: true # all segments are of one length, so a batch would be of one speaker
  num_iters_per_epoch: 200
  optim_conf: {lr: 0.003}
  scheduler_conf: {max_steps: 400}

# The controls and the joint system have this schedule too.
adapter_training:
  shuffle_within_batch: true
  num_iters_per_epoch: 300
  optim_conf: {lr: 0.006}
  scheduler_conf: {max_steps: 600}

# GLoRIA as published.
adapters: {rank: 16, orthogonality: 0.8, entropy: 5.0, random_start: true}

comparison:
  controls: true
  head_rows: false
  # What the search below found with seed 0. `rates: null` runs it again.
  rates: {finetuned: 0.003, lora: 0.012, gloria_constant: 0.003, gloria: 0.006, joint: 0.012}
  rate_step: 2
  trial_share: 1
  choose_by: wer

head: {max_epoch: 50, batch_size: 16, lr: 0.02, warmup_steps: 100, anneal: true}
distribution_head: {lr: 0.01, warmup_steps: 200}

studies: {by_default: false, word_utterances: 100}

decoding: {beam_size: 10, ctc_weight: 0.7}
