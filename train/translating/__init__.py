"""Between lines of text and the search: the options, sentences, terms and batches behind `Translator`."""
