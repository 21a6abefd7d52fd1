# GPT-2, under the names of openai-community/gpt2. docs/pretrained.md has the commands.

data:
  train: &text
    token: {source: "../../runs/pretrained/text.h5:/tokens", window: 64}  # at most 1024
    next: {source: "../../runs/pretrained/text.h5:/tokens", window: 64, shift: 1}
  validation: *text  # what predict reads

# GPT-2 stores its weights as [in, units], hence `transpose`.
blocks:
  self_attention:
    layers:
      - {name: c_attn, type: dense, units: 2304, transpose: true}  # queries, keys and values in one
      - {name: q, type: subset, input: c_attn, stop: 768}
      - {name: k, type: subset, input: c_attn, start: 768, stop: 1536}
      - {name: v, type: subset, input: c_attn, start: 1536}
      - {type: attention, inputs: [q, k, v], heads: 12, causal: true, project: false}
      - {name: c_proj, type: dense, units: 768, transpose: true}
      - {type: dropout, rate: 0.1}
  feed_forward:
    layers:
      - {name: c_fc, type: dense, units: 3072, transpose: true, activation: gelu_tanh}
      - {name: c_proj, type: dense, units: 768, transpose: true}
      - {type: dropout, rate: 0.1}
  decoder:
    layers:
      - {name: ln_1, type: layer_norm}
      - {name: attn, type: self_attention}
      - {name: attended, type: add, inputs: [attn, input]}
      - {name: ln_2, type: layer_norm}
      - {name: mlp, type: feed_forward}
      - {type: add, inputs: [mlp, attended]}

layers:
  - {name: wte, type: embedding, vocabulary: 50257, units: 768}
  - {name: wpe, type: position_embedding, length: 1024}
  - {type: dropout, rate: 0.1}
  - {name: h, type: decoder, repeat: 12}
  - {name: ln_f, type: layer_norm}
  - {name: lm_head, type: dense, units: 50257, bias: false, share: wte.weight}

losses: [{type: cross_entropy, target: next}]
metrics: [perplexity]
train: {batch_size: 4, epochs: 1, optimizer: {type: adamw, lr: 3e-5}, clip_norm: 1}
