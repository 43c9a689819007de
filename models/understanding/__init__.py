"""The understanding model: an entailment encoder with adapters that this project has trained."""
