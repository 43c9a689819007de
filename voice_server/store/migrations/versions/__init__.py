"""One file for each format version. A released one is never edited."""
