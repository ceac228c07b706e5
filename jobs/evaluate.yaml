#!/usr/bin/env -S reap run
# Frozen evaluation of any weights. Set backbone.weights to a run's folder to score that run.
extends: source.yaml
kind: evaluate
backbone: {image_size: null}
