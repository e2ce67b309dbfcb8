"""This package makes a translation model cope with real text. docs/robustness.md gives the design and its results.

`normalisation` and `truecasing` bring an input to the form that a model knows. `spans` finds what must be copied, and
`placeholders` hides that behind tokens which a model learns to carry over. `augmentation` teaches it so, with the word
alignments of `lexicon`.
"""

from polyhead.data_pipeline.config import Section


class Protection(Section):
    """This is what a model that was trained with augmentation needs around it. It is stored in its `config.json`."""

    placeholders: bool  # whether the model has learnt them, which takes a vocabulary with byte fallback
    translated_numbers: list[str]  # Its corpus often renders these in another way, so they are left to the model.
    cased_words: list[str]  # These are the usual spellings of the source words that truecasing would get wrong.
