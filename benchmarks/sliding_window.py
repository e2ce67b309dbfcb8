"""Compare scoring a text with Transformer-XL's memory and with a sliding window, as Dai et al., 2019, do.

The sliding window runs the same model without memory over a whole window for each token, and predicts only the last.
Its window is as long as the mean reach of attention with memory. It is timed on a sample, in batches.
"""

import argparse
import math
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F

from polyhead.data_pipeline.config import Entry, default_cache
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.kinds.documents import read_documents, windows
from polyhead.launch.console.loading import load_language_model


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("--windows", type=int, default=1024, help="of the text's start, scored with memory")
    parser.add_argument("--sample", type=int, default=512, help="tokens scored by the sliding window")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    task, model = load_language_model(options.model, "cpu")
    documents = read_documents(Entry(path=options.text), "test", default_cache(), None, False)
    text = Examples.join(list(windows(documents, task.vocabulary, task.facts["context"])))
    text = text.between(0, min(len(text), options.windows))
    tokens = torch.from_numpy(text["tokens"].tokens.astype(np.int64))
    reach = task.options.memory_in_use + task.facts["context"] // 2
    sample = tokens.unfold(0, reach + 1, 1)[torch.linspace(0, len(tokens) - reach - 1, options.sample).long()]

    def with_memory() -> float:
        return task.losses(model, text, 0.0)[1] / len(tokens)

    def sliding() -> float:
        total = 0.0
        for rows in sample.split(16):
            last = model.decode(rows[:, :-1], model.no_memory(len(rows)))[0][reach - 1 :: reach]
            total += F.cross_entropy(model.logits(last), rows[:, -1], reduction="sum").item()
        return total / len(sample)

    rates: dict[str, list[float]] = {"memory": [], "sliding window": []}
    for _ in range(options.turns):
        for (name, found), score, count in zip(rates.items(), (with_memory, sliding), (tokens, sample), strict=True):
            start, loss = time.perf_counter(), score()
            found.append(len(count) / (time.perf_counter() - start))
            print(f"{name:15}{found[-1]:9,.0f} tokens/s; perplexity {math.exp(loss):.1f} on {len(count):,} tokens")
    ours, theirs = map(statistics.median, rates.values())
    print(f"with a reach of {reach} tokens, memory is {ours / theirs:.0f} times as fast")


if __name__ == "__main__":
    main()
