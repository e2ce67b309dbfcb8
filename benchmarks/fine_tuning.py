"""Measure the figures of docs/fine_tuning.md.

`imported` scores t5-small here and in `transformers`. `speed` fine-tunes it here and with `Seq2SeqTrainer`, which needs
`accelerate`. `nllb` writes a model of NLLB-600M's shape with random weights, for `polyhead plan` and `polyhead train`.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from itertools import islice, product
from pathlib import Path
from typing import Any

import sacrebleu
import tokenizers
import torch
import transformers
import turns

from polyhead.data_pipeline.readers.text import read_lines
from polyhead.launch import cli
from polyhead.train import Translator

MODEL, PROMPT = "google-t5/t5-small", "translate English to German: "
CONTENDERS = {"polyhead": [], "polyhead+trim": ["data.trim_vocabulary=true"], "transformers": []}


def in_polyhead(name: str | Path, folder: Path) -> Translator:
    if not folder.exists() and cli.main(["import", str(name), "-o", str(folder)]):
        raise SystemExit(1)
    return Translator.load(folder, source_lang="en", target_lang="de")


def imported(options: argparse.Namespace) -> None:
    sources, references = (list(read_lines(Path(f"{options.corpus}.{side}"))) for side in ("en", "de"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
    order, theirs = sorted(range(len(sources)), key=lambda index: len(sources[index])), dict[int, str]()
    for batch in (order[start : start + 64] for start in range(0, len(order), 64)):
        inputs = tokenizer([PROMPT + sources[index] for index in batch], return_tensors="pt", padding=True)
        longest = inputs.input_ids.shape[1] + 50
        outputs = model.generate(**inputs, num_beams=options.beam, max_length=longest, early_stopping=options.beam > 1)
        theirs.update(zip(batch, tokenizer.batch_decode(outputs, skip_special_tokens=True), strict=True))
    found = {"transformers": [theirs[index] for index in range(len(sources))]}
    found["polyhead"] = in_polyhead(MODEL, options.out / "t5").translate(sources, beam=options.beam)
    for name, texts in found.items():
        (options.out / f"{name}.hyp").write_text("".join(text + "\n" for text in texts), encoding="utf-8")
        scores = (sacrebleu.corpus_bleu(texts, [references], tokenize=kind).score for kind in ("13a", "intl"))
        same = statistics.mean(a == b for a, b in zip(texts, found["transformers"], strict=True))
        print("{}: BLEU {:.2f}, or {:.2f} with intl; {:.1%} of the lines are alike".format(name, *scores, same))


def turn(name: str, job: dict[str, Any], options: argparse.Namespace) -> tuple[float, float]:
    """Train once, and return the target tokens a second after the first step, and the peak memory."""
    shutil.rmtree(folder := options.out / name, ignore_errors=True)
    folder.mkdir()
    if name == "transformers":
        result, memory = turns.script("run_transformers", job | {"workdir": str(folder)}, Path(sys.executable), {})
        return result["target_tokens"] / result["seconds"], memory
    settings = ["experiment=auto", f"train.init_from={options.out / 't5'}", f"data.train={options.corpus / 'train'}"]
    settings += [f"data.valid={options.out / 'few'}", "eval.at_start=false", "eval.every_steps=0", "log.every_steps=1"]
    settings += [
        f"{key}={job[key.rpartition('.')[2]]}" for key in ("optim.lr", "optim.warmup_steps", "train.batch_tokens")
    ]
    settings += [f"model.{where}dropout={job['dropout']}" for where in ("", "attention_", "activation_")]
    settings += [f"train.max_steps={job['steps']}", "train.label_smoothing=0", "optim.decay_fraction=1"]
    command = turns.deepspeed([*settings, *CONTENDERS[name], "wandb.mode=offline", f"run.dir={folder / 'run'}"])
    memory = turns.watch(command, {"DS_ACCELERATOR": "cpu"}, folder / "log", lambda: False)
    rows = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()[1:]]
    seconds = sum(row["train/target_tokens"] / row["perf/target_tokens_per_s"] for row in rows)
    return sum(row["train/target_tokens"] for row in rows) / seconds, memory


def speed(options: argparse.Namespace) -> None:
    text = {
        (split, side): list(read_lines(options.corpus / f"{split}.{side}.gz"))
        for split, side in product(("train", "val"), ("en", "de"))
    }
    for side in ("en", "de"):
        (options.out / f"few.{side}").write_text(
            "".join(line + "\n" for line in text["val", side][:8]), encoding="utf-8"
        )
    job = {"model": MODEL, "prompt": PROMPT, "sources": text["train", "en"], "targets": text["train", "de"], "seed": 1}
    job |= {"lr": 5.7e-4, "warmup_steps": 3, "batch_tokens": 512, "dropout": 0.1}
    translators, taken = {"initial": in_polyhead(MODEL, options.out / "t5")}, defaultdict(list)
    for steps in [options.short_steps] * (options.turns - 1) + [options.steps]:
        for name in CONTENDERS:
            taken[name].append(turn(name, job | {"steps": steps}, options))
            print(f"{name}, {steps} steps: {taken[name][-1][0]:.0f} tokens/s", file=sys.stderr)
    translators |= {name: Translator.load(options.out / name / "run") for name in CONTENDERS if name != "transformers"}
    translators["transformers"] = in_polyhead(options.out / "transformers/model", options.out / "transformers/imported")
    print("| | Target tokens/s, median | Range | Peak GB | BLEU |\n|---|---|---|---|---|")
    for name, translator in translators.items():
        bleu = sacrebleu.corpus_bleu(translator.translate(text["val", "en"], beam=1), [text["val", "de"]]).score
        rates, memories = zip(*taken.get(name, [(0, 0)]), strict=True)
        cells = f"{statistics.median(rates):.0f} | {min(rates):.0f} to {max(rates):.0f} | {max(memories) / 1e9:.2f}"
        print(f"| {name} | {cells if name in taken else ' | | '} | {bleu:.2f} |", flush=True)


def nllb(options: argparse.Namespace) -> None:
    """Its subwords are learnt from the corpus, and filled up to NLLB's number with ones that no text uses."""
    learner, specials = tokenizers.SentencePieceBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>"]
    texts = (line for side in ("en", "de") for line in read_lines(options.corpus / f"train.{side}.gz"))
    learner.train_from_iterator(texts, 16_000, special_tokens=specials, show_progress=False)
    learnt = json.loads(learner.to_str())["model"]
    unused = ("".join(letters) for letters in product(map(chr, range(0x4E00, 0x5000)), repeat=2))
    pieces = [*learnt["vocab"], *islice(unused, 256_001 - len(learnt["vocab"]))]
    table = {piece: number for number, piece in enumerate(pieces)}
    merges: list[Any] = [*map(tuple, learnt["merges"])]  # The library takes pairs, though its annotation says strings.
    transformers.NllbTokenizer(vocab=table, merges=merges).save_pretrained(options.out / "nllb")
    torch.manual_seed(0)
    config = transformers.M2M100Config(vocab_size=256_206)  # The defaults are the other sizes of NLLB-600M.
    transformers.M2M100ForConditionalGeneration(config).save_pretrained(options.out / "nllb")
    print(options.out / "nllb")


def main() -> None:
    parts = {part.__name__: part for part in (imported, speed, nllb)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("corpus", type=Path, help="the prefix of newstest2014 for `imported`, else Multi30k's folder")
    parser.add_argument("--beam", type=int, default=4, help="for `imported`")
    parser.add_argument("--turns", type=int, default=3, help="for each contender")
    parser.add_argument("--steps", type=int, default=50, help="of the last turn, whose models are scored")
    parser.add_argument("--short-steps", type=int, default=8, help="of the other turns")
    parser.add_argument("--out", type=Path, default=Path("runs/fine_tuning"), help="for the models")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    parts[options.part](options)


if __name__ == "__main__":
    main()
