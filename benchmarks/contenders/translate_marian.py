"""Time Marian's decoder, with a batch on each core. `int8` has it pack the weights for FBGEMM as it loads them.

Marian cannot take Polyhead's weights, so it runs a model of the same shape and vocabulary that it trained itself.
"""

import os

import pymarian
import sentencepiece
from timed_translation import read_job, time_it


def main() -> None:
    job = read_job()
    translator = pymarian.Translator(
        models=f"{job['marian']}/model.npz",
        vocabs=[f"{job['marian']}/vocab.txt"] * 2,
        cpu_threads=len(os.sched_getaffinity(0)),
        beam_size=job["beam"],
        normalize=job["alpha"],
        mini_batch=job["batch"],
        maxi_batch=1000,
        maxi_batch_sort="src",
        max_length_factor=2.5,
        quiet=True,
        **({"optimize": True, "gemm_type": "packed8"} if job["variant"] == "int8" else {}),
    )
    pieces = sentencepiece.SentencePieceProcessor(f"{job['export']}/source.spm")

    def translate(texts: list[str]) -> list[str]:
        outputs = translator.translate([" ".join(line) for line in pieces.encode(texts, out_type=str)])
        return [pieces.decode(line.split()) for line in outputs]

    time_it(job, translate)


if __name__ == "__main__":
    main()
