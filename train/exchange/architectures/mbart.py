"""Convert mBART (Liu et al., 2020) and mBART-50 (Tang et al., 2020), which are BART with pre-norm layers.

The two differ in their tokenizers: the first puts a language's code after EOS, and the second before the text.
"""

from polyhead.data_pipeline.vocab.tokenizer_json import TokenizerJson
from polyhead.train.exchange import seq2seq, usage
from polyhead.train.exchange.architectures import Exported, expect
from polyhead.train.exchange.card import pipeline_of
from polyhead.train.exchange.hub import Repository
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.nn import expressible
from polyhead.train.storage.model_folder import StoredModel

MODEL_TYPES = ("mbart",)

_FIXED = {"norm": "pre", "positions": "learned", "embedding_norm": True}


def read(repository: Repository) -> StoredModel:
    config = repository.record("config.json")
    expect(config, is_encoder_decoder=True, tie_word_embeddings=True)
    shape, weights = seq2seq.read_learned(config, repository.weights(), _FIXED)
    vocabulary = repository.vocabulary(len(weights["embedding"]))
    directions = seq2seq.language_codes(vocabulary, "code_first" if vocabulary.opening else "code_last")
    return seq2seq.translator(repository, shape, weights, vocabulary, directions, config)


def fits(stored: StoredModel) -> bool:
    if not (isinstance(stored.model, Seq2Seq) and isinstance(stored.vocabulary.tokenizer, TokenizerJson)):
        return False
    return bool(stored.vocabulary.tokenizer.codes) and stored.metadata.model.positions != "sinusoidal_fairseq"


def write(stored: StoredModel) -> Exported:
    shape, vocabulary = stored.metadata.model, stored.vocabulary
    seq2seq.require(shape, "mBART", _FIXED)
    also = {key: [value] for key, value in _FIXED.items()}
    expressible.check(shape, "Hugging Face", **also, scale_embeddings=[False], activation=["gelu_tanh"])
    sizes, weights = seq2seq.write_learned(stored)
    token_ids = seq2seq.token_ids(vocabulary, vocabulary.specials.end)
    config = {"model_type": "mbart", "architectures": ["MBartForConditionalGeneration"], **sizes, **token_ids}
    search = token_ids | seq2seq.write_search(stored.metadata)
    pipeline = pipeline_of(stored.metadata.task)
    return Exported(config, weights, pipeline, usage.of_transformers(stored), {"generation_config.json": search})
