"""Time CTranslate2 in fp32 on Polyhead's export: all cores on one batch, or with `workers` a batch on each core.

Its only length penalty is length^alpha.
"""

import os

import ctranslate2
import sentencepiece
from timed_translation import read_job, time_it


def main() -> None:
    job = read_job()
    cores = len(os.sched_getaffinity(0))
    inter, intra = (cores, 1) if job["variant"] == "workers" else (1, cores)
    translator = ctranslate2.Translator(
        job["export"], job["device"], compute_type="float32", inter_threads=inter, intra_threads=intra
    )
    pieces = sentencepiece.SentencePieceProcessor(f"{job['export']}/source.spm")

    def translate(texts: list[str]) -> list[str]:
        results = translator.translate_batch(
            pieces.encode(texts, out_type=str),
            beam_size=job["beam"],
            length_penalty=job["alpha"],
            max_batch_size=job["batch"],
        )
        return [pieces.decode(result.hypotheses[0]) for result in results]

    time_it(job, translate)


if __name__ == "__main__":
    main()
