"""One file for each format of corpus."""
