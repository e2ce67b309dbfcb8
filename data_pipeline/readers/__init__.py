"""One file for each format of corpus, and what several share: `table`, `records`, `columns` and `markup`."""
