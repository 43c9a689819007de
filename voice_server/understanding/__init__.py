"""What a caller means, as a small encoder reads it beside a description."""
