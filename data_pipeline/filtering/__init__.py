"""Score how likely each training pair is a translation, for `data.filter`, by models of the corpus itself."""
