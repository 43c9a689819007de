"""The upstreams of `omni` and `native`: models that take audio and give audio."""
