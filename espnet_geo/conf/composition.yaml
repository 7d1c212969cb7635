# The demo with speech that switches variety, in stage 17. See docs/adapters.md.
extends: demo

composition:
  composed_per_recorded: [0, 1, 2]
  adapter: {rule: lora, front_end: true}
