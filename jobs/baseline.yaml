#!/usr/bin/env -S reap run
# Plain fine-tuning on the source: no registers, no replaced patches.
extends: source.yaml
method: {registers: 0, replace_ratio: 0}
