"""The only code that imports Ray. Its settings are read on import, so they are made here."""

import gc

from reap_ray.runtime.loopback import configure_ray

configure_ray()
# Every worker starts by importing torch, and full collections would take a sixth of that time.
gc.set_threshold(*gc.get_threshold()[:2], 500)
