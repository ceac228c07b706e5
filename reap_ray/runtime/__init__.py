"""The only code that imports Ray. Its settings are read on import, so they are made here."""

from reap_ray.runtime.loopback import configure_ray

configure_ray()
