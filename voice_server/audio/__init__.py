"""Audio inside a call: frames, the bus, codecs, resampling and playout."""
