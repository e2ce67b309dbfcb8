"""`polyhead serve` on loopback, with LibreTranslate's own client and with a browser."""

import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import learner
import pytest
import requests
from browser import launched
from learner import SOURCES
from libretranslatepy import LibreTranslateAPI
from support import wait_for

from polyhead.launch.server.batching import Batcher
from polyhead.train import Translator
from polyhead.train.inference.lines import Answer, Translation

KEY = {"source": "en", "target": "de", "api_key": "sesame"}


@contextmanager
def serving(model, *flags):
    command = [sys.executable, "-m", "polyhead.launch", "serve", model, "--port=0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", said := process.stderr.readline())
            assert url, said + process.stderr.read()
            yield url[0], process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return learner.learnt(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def url(model):
    with serving(model, "--api-key=sesame", "--max-bytes=100000") as (url, _):
        yield url


def test_libretranslates_client_works_unchanged(url, model):
    client, (first, second) = LibreTranslateAPI(url, "sesame"), Translator.load(model).translate(SOURCES[:2])
    assert client.translate(f" {SOURCES[0]}\n\n{SOURCES[1]}\n", "en", "de") == f" {first}\n\n{second}\n"
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]
    assert client.detect("Heute sieht der kleine Hund eine Katze.")[0]["language"] == "de"


def test_lists_alternatives_and_html(url, model):
    translator, asked = Translator.load(model), KEY | {"q": SOURCES[:2], "source": "auto", "alternatives": 2}
    answer, best = requests.post(f"{url}/translate", json=asked).json(), translator.nbest(SOURCES[:2], 3)
    assert answer["translatedText"] == [some[0].text for some in best]
    assert answer["alternatives"] == [[one.text for one in some[1:]] for some in best]
    assert [found["language"] for found in answer["detectedLanguage"]] == ["en", "en"]
    page = requests.post(f"{url}/translate", json=KEY | {"q": f"<p id=a>{SOURCES[0]}</p>", "format": "html"}).json()
    assert page == {"translatedText": f"<p id=a>{translator.translate(SOURCES[:1])[0]}</p>"}


@pytest.mark.parametrize(
    ("changes", "status", "error"),
    [
        ({"q": ""}, 400, "Invalid request: missing q parameter"),
        ({"q": [1]}, 400, "Invalid request: q parameter is not text"),
        ({"target": "xx"}, 400, "xx is not supported"),
        ({"source": "de", "target": "en"}, 400, "English (en) is not available as a target language from German (de)"),
        ({"target": "\ud800"}, 400, "? is not supported"),
        ({"format": "pdf"}, 400, "pdf format is not supported"),
        ({"alternatives": "x"}, 400, "Invalid request: alternatives parameter is not a number"),
        ({"api_key": "other"}, 403, "Invalid API key"),
        ({"api_key": None}, 400, "Please contact the server operator to get an API key"),
        ({"q": "a" * 100_001}, 413, "Invalid request: it exceeds the limit of 100,000 bytes"),
    ],
)
def test_errors_are_libretranslates(url, changes, status, error):
    answer = requests.post(f"{url}/translate", json=KEY | {"q": "A dog."} | changes)
    assert (answer.status_code, answer.json()) == (status, {"error": error})


def test_a_file_is_translated_and_fetched(url, model):
    def sent(name, content):
        return requests.post(f"{url}/translate_file", KEY, files={"file": (name, content)})

    fetched = requests.get(sent("../a.md", f"# {SOURCES[0]}\n").json()["translatedFileUrl"])
    assert fetched.text == f"# {Translator.load(model).translate(SOURCES[:1])[0]}\n"
    assert fetched.headers["content-disposition"].endswith("''a_de.md")
    assert sent("a.exe", "MZ").json() == {"error": "Invalid request: file format not supported"}
    assert "not well-formed" in sent("a.xlf", "<xliff").json()["error"]
    assert requests.get(f"{url}/download_file/other.md").status_code == 404
    assert {"/translate", "/detect"} < set(requests.get(f"{url}/openapi.json").json()["paths"])


def test_the_page_shows_markup_as_text_and_needs_nothing_from_outside(url, model):
    typed = f'{SOURCES[0]} <img src="x" onerror="document.title=1">'
    with launched() as browser:
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        page.fill("#text", typed)
        page.wait_for_selector("#error:has-text('API key')")
        page.fill("#key", "sesame")
        page.press("#key", "Tab")
        page.wait_for_selector("#translation:has-text('onerror')")
        assert page.text_content("#translation") == Translator.load(model).translate([typed])[0]
        files = "() => { const d = new DataTransfer(); d.items.add(new File(['<p>A dog.</p>'], 'a.html')); return d; }"
        page.dispatch_event("#text", "drop", {"dataTransfer": page.evaluate_handle(files)})
        page.wait_for_selector("#download:visible")
        assert page.text_content("#translation").startswith("<p>") and not page.query_selector("#translation *")
        assert page.title() == "Polyhead" and all(one.startswith(url) for one in asked)


def test_waiting_requests_share_a_batch_and_fail_alone():
    gate, sizes = threading.Event(), []

    def answers(lines, _):
        gate.wait()
        return [Answer(line, [Translation(str(1 / int(line.text)), 0, 0)]) for line in lines]

    batcher, model = Batcher(sizes.append), SimpleNamespace(options=dict, answers=answers)
    futures = [batcher.submit(model, texts) for texts in (["1"] * 300, ["2"], ["4"])]
    gate.set()
    assert [future.result()[-1] for future in futures] == [["1.0"], ["0.5"], ["0.25"]] and len(sizes) == 3
    gate.clear()
    futures = [batcher.submit(model, [text]) for text in "102"]
    gate.set()
    assert isinstance(futures[1].exception(), ZeroDivisionError) and futures[2].result() == [["0.5"]]


@pytest.mark.slow
def test_a_full_queue_refuses_and_sigterm_finishes_what_was_accepted(model):
    texts = [f"{one} {other}" for one in SOURCES[:40] for other in SOURCES[:15]]
    with serving(model, "--max-queue=2") as (url, process), ThreadPoolExecutor() as pool:
        accepted = [pool.submit(requests.post, f"{url}/translate", json=KEY | {"q": texts}) for _ in range(2)]
        wait_for(lambda: "polyhead_requests_waiting 2.0" in requests.get(f"{url}/metrics").text, 30, 0.01)
        refused = requests.post(f"{url}/translate", json=KEY | {"q": "A dog."})
        assert refused.status_code == 429 and requests.get(f"{url}/health").json() == {"status": "ok"}
        process.send_signal(signal.SIGTERM)
        assert [len(future.result().json()["translatedText"]) for future in accepted] == [600, 600]
        assert process.wait(30) == 0
