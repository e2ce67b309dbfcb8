"""A kind of data as a user of b2dcdea writes one: numbers that count up."""

from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.streamed import StreamedText


class Config(StreamedText):
    def texts(self):
        return (f"{n} {n + 1} {n + 2}" for n in range(200))

    def examples(self, split, vocabulary, facts):
        yield Examples.of(tokens=vocabulary.encode(list(self.texts())))
