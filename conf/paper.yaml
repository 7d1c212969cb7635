# The settings of Predict-Then-Adapt, on a stock ESPnet Conformer of the paper's dimensions.
# Needs --corpus, and either --backbone or --standard_corpus. docs/method.md marks the choices that
# the papers leave open.

tokens: {size: 5000, kind: unigram}

# Used only without --backbone.
model:
  frontend_conf: {n_mels: 80, win_length: 400, hop_length: 160}
  normalize: utterance_mvn
  encoder: conformer
  encoder_conf:
    output_size: 512
    attention_heads: 8
    linear_units: 2048
    num_blocks: 12
    macaron_style: true
    cnn_module_kernel: 31
    rel_pos_type: latest
  decoder: transformer
  decoder_conf: {attention_heads: 8, linear_units: 2048, num_blocks: 6}
  model_conf: {ctc_weight: 0.3, lsm_weight: 0.1}

training:
  optim: adam
  optim_conf: {lr: 0.001}
  scheduler: warmuplr
  scheduler_conf: {warmup_steps: 1500}
  accum_grad: 128
  batch_type: length
  batch_bins: 4000 # feature frames, or 40 s
  max_epoch: 50
  num_workers: 4
  specaug: specaug
  specaug_conf:
    time_warp_window: 5
    num_freq_mask: 2
    freq_mask_width_range: [0, 30]
    num_time_mask: 2
    time_mask_width_range: [0, 40]

finetuning: {max_epoch: 5}

adapters:
  rank: 128
  targets: ["encoder.*.feed_forward*", src_attn]
  orthogonality: 0.8
  entropy: 5.0

head: {max_epoch: 50, batch_size: 128, lr: 0.001, warmup_steps: 1500}

decoding: {beam_size: 20, ctc_weight: 0.3}
