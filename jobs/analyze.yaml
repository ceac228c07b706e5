#!/usr/bin/env -S reap run
# Attention maps, CKA and sharpness. Compare runs with analyze.models='{a: FOLDER, b: FOLDER}'.
extends: evaluate.yaml
kind: analyze
