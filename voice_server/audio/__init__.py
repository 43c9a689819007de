"""Moving audio: frames, the bus, resampling and playout."""
