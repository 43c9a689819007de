"""The models of `omni` and `native`, which take audio and give audio."""
