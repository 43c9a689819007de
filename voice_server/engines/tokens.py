"""How text is counted against a model's budget, with no tokeniser at hand."""

BYTES_PER_TOKEN = 3  # on the safe side for English, about right for other scripts
