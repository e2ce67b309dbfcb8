"""Convert a Hugging Face tokenizer, as `transformers` would set it up, to a `Vocabulary` and back."""

import json
import tempfile
from pathlib import Path
from typing import Any

from polyhead.data_pipeline.atomic import explained
from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.data_pipeline.vocab.tokenizer_json import FILE, OURS, TokenizerJson

SETTINGS = "tokenizer_config.json"
# Each of these files lists the tokens. Without any of them, `transformers` would make up an empty vocabulary.
SOURCES = (FILE, "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model")
EXTRAS = ("config.json", SETTINGS, "merges.txt", "special_tokens_map.json", "added_tokens.json")

_LOCAL_KEYS = ("is_local", "local_files_only", "name_or_path")


def read_tokenizer(folder: Path, size: int) -> Vocabulary:
    """Load the folder's tokenizer for a model with `size` embeddings.

    If that fails, raise ValueError with a reason that can end a sentence.
    """
    transformers = require("transformers", "huggingface")
    with explained("make a temporary folder"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        try:  # Only the library knows the defaults of each of its tokenizer classes, so let it save them.
            transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).save_pretrained(temporary)
            serialized, settings = (Path(temporary, name).read_bytes().decode() for name in (FILE, SETTINGS))
        except Exception as error:  # The library has no error class of its own.
            reason = " ".join(str(error).split())[:200].rstrip(".")
            raise ValueError(f"its tokenizer cannot be read ({type(error).__name__}: {reason})") from None
    kept = {key: value for key, value in json.loads(settings).items() if key not in _LOCAL_KEYS}
    return Vocabulary(TokenizerJson(serialized, size, kept))


def tokenizer_files(vocabulary: Vocabulary) -> dict[str, dict[str, Any] | bytes]:
    """Return the tokenizer's files by name if the vocabulary is a tokenizer.json, and otherwise none."""
    if not isinstance(tokenizer := getattr(vocabulary, "tokenizer", None), TokenizerJson):
        return {}
    settings = {key: value for key, value in tokenizer.settings.items() if not key.startswith(OURS)}
    return {FILE: tokenizer.serialized.encode(), SETTINGS: settings}


def m2m_codes(kind: str) -> list[str]:
    """Return the language codes that `M2M100Tokenizer` numbers after its table. No file of a model lists them."""
    module = require("transformers.models.m2m_100.tokenization_m2m_100", "huggingface")
    return [f"__{language}__" for language in module.FAIRSEQ_LANGUAGE_CODES[kind]]
