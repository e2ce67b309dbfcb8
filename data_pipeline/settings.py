"""The `data` section of the config, and the base class of every section."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

GENERATED = "generated"
SPLITS = ("train", "valid", "test")

Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FilePair(Section):
    source: Text
    target: Text


CorpusName = Text | FilePair


class DataConfig(Section):
    train: CorpusName | list[CorpusName] | None
    valid: CorpusName | None
    test: CorpusName | None
    source_lang: Text
    target_lang: Text
    dir: Text
    vocabulary: Text | None
    vocab_size: PositiveInt
    pack_tokens: PositiveInt
    clean: bool
    max_length: PositiveInt

    def corpora(self, split: str) -> list[CorpusName]:
        named = getattr(self, split)
        names = [] if named is None else named if isinstance(named, list) else [named]
        # Someone who brings their own text to the default experiment does not want scores on the generated one.
        if split != "train" and GENERATED not in self.corpora("train"):
            return [name for name in names if name != GENERATED]
        return names

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        by_prefix = any(isinstance(name, str) for split in SPLITS for name in self.corpora(split))
        if by_prefix and self.source_lang == self.target_lang:
            raise ValueError(
                f"data.source_lang and data.target_lang are both {self.source_lang}, so they name the same file"
            )
        return self
