# A Hugging Face model that runs in this process, so no text leaves the machine. Needs the models extra.
# This one is small enough for any laptop and often wrong. It is set up to be measured: with match_specifics off,
# it sees every passage that the search finds.
version: 1
generator:
  model: transformers:HuggingFaceTB/SmolLM2-135M-Instruct
  max_tokens: 128
match_specifics: false
