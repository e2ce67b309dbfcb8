"""Time Polyhead's decoder, set up as `polyhead translate` does. A variant is a precision of the CTranslate2 engine."""

from timed_translation import read_job, time_it

from polyhead.launch.console.loading import load_text_to_text
from polyhead.train import Translator


def main() -> None:
    job = read_job()
    precision, _, listed = job["variant"].partition("+")
    engine = (
        {"engine": "ctranslate2", "precision": precision, "shortlist": listed and job["pairs"]} if precision else {}
    )
    translator = Translator(load_text_to_text([job["model"]], job["device"], **engine))
    time_it(job, lambda texts: translator.translate(texts, beam=job["beam"], alpha=job["alpha"], penalty="gnmt"))


if __name__ == "__main__":
    main()
