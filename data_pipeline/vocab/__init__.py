"""A vocabulary turns text into token ids and back, with SentencePiece or with an imported model's tokenizer.

Start with `vocabulary.py`, which the rest of Polyhead uses. `tokenizer.py` defines the interface behind it, which
`sentence_pieces.py` and `tokenizer_json.py` implement. A "piece" is SentencePiece's word for a subword.
"""

from polyhead.data_pipeline.vocab.sentence_pieces import BOS, EOS, PAD, SIDE_FILES, UNK
from polyhead.data_pipeline.vocab.tokenizer import SIDES
from polyhead.data_pipeline.vocab.vocabulary import FILES, Vocabulary

__all__ = ["BOS", "EOS", "FILES", "PAD", "SIDES", "SIDE_FILES", "UNK", "Vocabulary"]
