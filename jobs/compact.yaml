#!/usr/bin/env -S reap run
# REAP with 32 noise tokens standing for all 154. An approximation; see docs/results.md.
extends: source.yaml
method: {noise_tokens: 32}
