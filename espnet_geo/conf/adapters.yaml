# The demo with every kind of adapter, in stage 16. docs/adapters.md describes the entries.
extends: demo

compare_adapters:
  - {rule: lora}
  - {rule: gloria}
  - {rule: regional}
  # GC-LoRA at its paper's rank and alpha, and that paper's two baselines.
  - {name: lora_output, rank: 8, alpha: 16, targets: [attention_output]}
  - {name: lora_query_value, rank: 8, alpha: 16, targets: [attention_query_value], against: lora_output}
  - {rule: gc_lora, rank: 8, alpha: 16, against: lora_output}
  - {rule: gated_gc_lora, rank: 8, alpha: 16, against: gc_lora}
