# The settings of Predict-Then-Adapt, with its cascaded backbone of 180M parameters.
# Needs --corpus, and either --backbone or --standard_corpus. docs/method.md marks the choices that
# the papers leave open.

tokens: {size: 5000, kind: unigram}

# Used only without --backbone.
model:
  input_size: 83 # Kaldi's 80 fbank and 3 pitch features
  frontend: null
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
    interctc_layer_idx: [6]
  subtitle_encoder: transformer
  subtitle_encoder_conf: {output_size: 512, attention_heads: 8, linear_units: 2048, num_blocks: 6}
  decoder: multi_transformer
  decoder_conf: {attention_heads: 8, linear_units: 2048, num_blocks: 6}
  subtitle_decoder: multi_transformer
  subtitle_decoder_conf: {attention_heads: 8, linear_units: 2048, num_blocks: 6}
  model_conf:
    condition_asr_decoder: true
    condition_subtitle_decoder: true
    fix_conditioning: true
    ctc_weight: 0.3
    interctc_weight: 0.3
    lsm_weight_asr: 0.1
    lsm_weight_mt: 0.1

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
  orthogonality: 0.8
  entropy: 5.0
  random_start: true

head: {max_epoch: 50, batch_size: 128, lr: 0.001, warmup_steps: 1500}

decoding: {beam_size: 20, ctc_weight: 0.3}

ship: crh_gloria
