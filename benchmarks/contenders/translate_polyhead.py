"""Time Polyhead's decoder, set up as `polyhead translate` does."""

from timed_translation import read_job, time_it

from polyhead.launch.commands.loading import load
from polyhead.train import Translator


def main() -> None:
    job = read_job()
    translator = Translator(load([job["model"]], job["device"]))
    time_it(job, lambda texts: translator.translate(texts, beam=job["beam"], alpha=job["alpha"], penalty="gnmt"))


if __name__ == "__main__":
    main()
