"""A package that Argos Translate installs and runs with no network."""

import json
import sys

import learner
import pytest
import sacrebleu
from learner import SOURCES
from support import execute

from polyhead.launch.cli import main
from polyhead.train import Translator

SPLIT = ["Dr. Who met J. R. Smith at 5 p.m. today.", 'He said "Go!"', "Why?", "好。", "是吗？"]
IN_ARGOS = """
import json, socket, sys
socket.socket.connect = None
from argostranslate import package, sbd, translate
package.install_from_path(sys.argv[1])
texts, paragraph = json.load(sys.stdin)
split = sbd.MiniSBDSentencizer(package.get_installed_packages()[0]).split_sentences(paragraph)
print(json.dumps([[translate.translate(text, "en", "de") for text in texts], split]))
"""


@pytest.mark.slow
def test_argos_translates_as_the_model_does(tmp_path):
    model, package = learner.learnt(tmp_path / "model"), tmp_path / "a.argosmodel"
    assert main(["export", str(model), "--format=argos", "-o", str(package)]) == 0
    assert main(["export", str(model), "--format=argos", "-o", str(package)]) == 2
    texts, homes = [*SOURCES[:20], " ".join(SOURCES[20:23])], ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")
    given = json.dumps([texts, " ".join(SPLIT[:4]) + SPLIT[4]])
    # This is LibreTranslate's build of Argos. It asks for an older sacremoses than ours, and runs with ours.
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", f"--target={tmp_path / 'argos'}"]
    assert execute(*pip, "argos-translate-lt==1.12.1").returncode == 0
    env = dict.fromkeys(homes, str(tmp_path)) | {"PYTHONPATH": str(tmp_path / "argos")}
    done = execute(sys.executable, "-c", IN_ARGOS, package, input=given, env=env)
    assert done.returncode == 0, done.stderr
    outputs, sentences = json.loads(done.stdout)
    assert sentences == SPLIT and sacrebleu.corpus_bleu(outputs, [Translator.load(model).translate(texts)]).score > 85
