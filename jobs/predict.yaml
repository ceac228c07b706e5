#!/usr/bin/env -S reap run
# Label a large set into Parquet: reap run predict predict.classifier=DIR predict.images=FOLDER
kind: predict
data: {root: .}
