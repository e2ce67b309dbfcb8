"""Mutate a sample of each format and read it. For a long run: `python tests/fuzz_readers.py 100000`."""

import logging
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import corpora

from polyhead.data_pipeline.errors import InputError

_MARKS = [
    *(bytes([byte]) for byte in b"\0\t\n\r\"',;<>&[]{}:\\#\xff\xc3"),
    *b'null 1e999 [] {} "" \\ud800 &#0; &x; <seg> </seg> <tu> <doc> <![CDATA['.split(),
    *b"\xef\xbb\xbf \xff\xfe en de sep= PK\3\4".split(b" "),
]


def _mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(min(len(data), rng.choice([40, 600, 10**9])) + 1)
        size, other = rng.choice([1, 1, 4, 30, 10**6]), rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.choice(_MARKS), rng.choice(_MARKS), rng.randbytes(1), data[other : other + 60]])
        data[at : at + rng.choice([0, len(new), size])] = new
    return bytes(data)


def fuzz(folder, seeds):
    pairs = corpora.PAIRS[-5:]
    samples = [write(pairs) for write in corpora.FORMATS.values()]
    samples += [
        {"a.txt": corpora.tabbed(pairs)},
        {"a.json": corpora.lines(pairs)},
        {"a.tsv": corpora.table(pairs, delimiter="\t")},
    ]
    outcomes = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        files = {name: data.encode() if isinstance(data, str) else data for name, data in rng.choice(samples).items()}
        steps = [corpora.WRAPPERS[rng.choice(["plain"] * 10 + list(corpora.WRAPPERS))]]
        steps.insert(rng.random() < 0.3, None)  # the content is damaged, or else its wrapper
        for step in steps:
            name = rng.choice(list(files))
            files = step(files) if step else files | {name: _mutated(files[name], rng)}
        try:
            corpora.read(corpora.put(folder / "case", files))
            outcomes["read"] += 1
        except InputError as error:
            outcomes["refused" if str(folder) in str(error) and "\n" not in str(error) else "crashed"] += 1
            if str(folder) not in str(error) or "\n" in str(error):
                print(f"seed {seed}: not one line that names the file: {error!r}")
        except Exception:
            outcomes["crashed"] += 1
            print(f"seed {seed}:", traceback.format_exc(-2))
        shutil.rmtree(folder / "case")
    return outcomes


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(found := fuzz(Path(scratch), range(int(sys.argv[1])))))
    sys.exit(bool(found["crashed"]))
