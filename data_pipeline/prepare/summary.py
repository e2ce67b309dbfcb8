"""Describe a prepared data folder in one screen of text."""

from collections.abc import Iterator, Mapping
from typing import Any

from polyhead.data_pipeline.inputs.reading import describe_counts
from polyhead.data_pipeline.shards.manifest import Manifest


def summary(record: Manifest, place: str) -> Iterator[str]:
    """Yield the lines that describe the shards at `place`: corpora, sizes, lengths, dropped pairs and warnings."""
    origin, train = record.origin, record.splits["train"]
    yield f"shards      {place}" + (" (generated corpus)" if record.generated else "")
    if train.directions:
        yield f"directions  {', '.join(f'{direction.name} {pairs:,}' for direction, pairs in train.directions)}"
    elif "source_lang" in origin:
        yield f"languages   {origin['source_lang']} to {origin['target_lang']}"
    if record.vocab_size:
        yield f"vocabulary  {record.vocab_size:,} pieces"
    if record.added:
        yield f"  added     {describe_added(record.added)}"
    yield from show_facts(record.facts)
    for number, (name, pairs) in enumerate(record.corpora):
        line = f"read        {pairs:,} pairs from {name}"
        if train.pools:
            pool = train.pools[number]
            share = pool.quota / sum(other.quota for other in train.pools)
            line += f"; {share:.1%} of training, {pool.quota / pool.packs:.2f} passes an epoch"
        yield line
    for name, split in record.splits.items():
        # This leaves out the fields of labels.
        texts = [side for side, (_, _, longest) in split.lengths.items() if longest > 1]
        counts = ", ".join(f"{split.tokens[side]:,} {side}" for side in texts).removesuffix(" tokens")
        tokens = f" {counts} tokens;" if texts else ""
        shards = f"{len(split.shards):,} shard" + "s" * (len(split.shards) > 1)
        yield f"{name:12}{split.pairs:,} {record.unit};{tokens} {split.packs:,} packs in {shards}"
        for side in texts:
            mean, (median, most, longest) = split.tokens[side] / split.pairs, split.lengths[side]
            yield f"  {side:10}tokens a text: mean {mean:.1f}, median {median}, 95% up to {most}, longest {longest:,}"
    fill = max(train.tokens.values()) / train.packs / origin["pack_tokens"]
    yield f"pack fill   {fill:.0%}" + " on the fuller side" * ("source" in train.tokens)
    yield f"dropped     {describe_counts(record.dropped)}"
    for rule, examples in record.examples.items():
        yield f"  {rule}{'' if rule in record.dropped else ' (kept)'}, such as"
        yield from (f"    {_short(source)}  ->  {_short(target)}" for source, target in examples)
    if record.filter_shares:
        others = ", ".join(f"{share:.1%} at {threshold:g}" for threshold, share in record.filter_shares)
        yield f"filter      threshold {origin['filter_threshold']:g}; of all pairs it would drop {others}"
        for score, source, target in record.borderline:
            verdict = "kept" if score >= origin["filter_threshold"] else "dropped"
            yield f"  {verdict:8}{score:.3f}  {_short(source)}  ->  {_short(target)}"
    yield from (f"warning     {warning}" for warning in record.warnings)


def describe_added(added: Mapping[str, list[str]]) -> str:
    """Name the first subwords that were added to a vocabulary, the tags and codes with what they start from."""
    shown = (
        f"{piece!r}"
        + (f" (from {old[0]!r})" if len(old) == 1 else f" (from the mean of {len(old)})") * (len(piece) > 1)
        for piece, old in sorted(added.items(), key=lambda item: len(item[0]) == 1)[:10]
    )
    return ", ".join(shown) + f" and {len(added) - 10:,} more" * (len(added) > 10)


def show_facts(facts: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each item of the data's metadata, with long lists abridged."""
    for name, value in facts.items():
        if isinstance(value, list):
            value = (
                f"{len(value):,}: {', '.join(_short(str(item)) for item in value[:10])}{', ...' * (len(value) > 10)}"
            )
        yield f"{name:11} {value}"


def _short(text: str) -> str:
    """Shorten and quote a text. Control characters are escaped, because a terminal would obey them."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
