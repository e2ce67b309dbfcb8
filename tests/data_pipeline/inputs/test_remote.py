"""Corpora and shards behind URLs, on servers that the tests start on loopback."""

import gzip
import hashlib
import json
import shutil
from dataclasses import replace
from itertools import count

import corpora
import pytest
from corpora import PAIRS, aligned, data_config, put, read, tabbed, tarred
from jobs import train_many
from servers import dropping_proxy, web_server
from support import metrics

from polyhead.data_pipeline.errors import Failure, InputError
from polyhead.data_pipeline.inputs import named, remote
from polyhead.data_pipeline.inputs.download import download, place_of
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.prepare.size import estimate
from polyhead.data_pipeline.readers.generated import generate
from polyhead.data_pipeline.shards import store
from polyhead.launch.cli import main
from polyhead.launch.config import load_config


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0.001,) * len(remote.PAUSES))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def web(tmp_path):
    (tmp_path / "web").mkdir()
    with web_server(tmp_path / "web") as server:
        yield server


def every(nth, fault):
    turns = count(1)
    return lambda *_: fault if next(turns) % nth == 0 else None


def test_a_url_may_name_a_file_a_prefix_or_a_place_in_an_archive(web):
    sides = {f"{name}.gz": gzip.compress(text.encode()) for name, text in aligned(PAIRS).items()}
    put(web.folder, sides | {"b.tsv": tabbed(PAIRS), "c.tar": tarred(aligned(PAIRS, "x") | aligned(PAIRS[:2], "y"))})
    for name in ("a", "a.de.gz", "b.tsv?signature=1", "c.tar/x"):
        assert read(f"{web.url}/{name}") == PAIRS, name
    with pytest.raises(InputError, match=r"there is no file or folder http://127.0.0.1:\d+/none.tsv,") as raised:
        read(f"{web.url}/none.tsv?signature=secret")
    assert "secret" not in str(raised.value)

    web.absent = 403  # as a bucket that may not be listed
    assert read(f"{web.url}/a") == PAIRS
    with pytest.raises(InputError, match="none: the server answers 403"):
        read(f"{web.url}/none")


def test_a_download_is_kept_until_the_file_changes_and_serves_when_the_server_is_gone(tmp_path):
    with web_server(tmp_path) as web:
        put(tmp_path, {"a.tsv": tabbed(PAIRS)})
        assert read(f"{web.url}/a.tsv") == read(f"{web.url}/a.tsv") == PAIRS and len(web.sent) == 1
        put(tmp_path, {"a.tsv": tabbed(PAIRS[::-1])})
        assert read(f"{web.url}/a.tsv") == PAIRS[::-1]
    assert read(f"{web.url}/a.tsv") == PAIRS[::-1]
    with pytest.raises(InputError, match="cannot reach .*b.tsv after several attempts: Connection refused"):
        read(f"{web.url}/b.tsv")


def test_a_broken_download_continues_where_it_stopped(web, tmp_path):
    data = bytes(range(256)) * 4096
    put(web.folder, {"big": data})
    faults = iter(["cut", *["busy"] * (len(remote.PAUSES) + 1)])
    web.fault = lambda size: next(faults, None)
    with pytest.raises(Failure, match="503.*The same command continues the download"):
        download(f"{web.url}/big", tmp_path)
    assert download(f"{web.url}/big", tmp_path).read_bytes() == data
    assert web.sent == [("big", 0, len(data) // 2), ("big", len(data) // 2, len(data) // 2)]

    web.ranges, web.fault = False, every(2, "cut")
    assert download(f"{web.url}/big", tmp_path / "without ranges").read_bytes() == data


def test_a_failed_download_keeps_the_earlier_copy_and_does_not_take_it_for_the_new_one(web, tmp_path):
    put(web.folder, {"a": "old"})
    path = download(f"{web.url}/a", tmp_path)
    put(web.folder, {"a": "new"})
    web.fault = lambda size: "busy"
    with pytest.raises(Failure, match="503"):
        download(f"{web.url}/a", tmp_path)
    assert path.read_text() == "old"
    web.fault = lambda size: None
    assert download(f"{web.url}/a", tmp_path).read_text() == "new"
    path.with_name(".download.json").write_text("{")
    assert download(f"{web.url}/a", tmp_path).read_text() == "new"


def test_only_a_copy_that_we_wrote_is_replaced(web, tmp_path):
    url, md5 = f"{web.url}/{put(web.folder, {'a': 'right'}).name}", hashlib.md5(b"right").hexdigest()
    by_hand = put(place_of(url, tmp_path).parent, {"a": "the user's"})
    with pytest.raises(InputError, match=f"should have {md5}. Move it away"):
        download(url, tmp_path, md5)
    assert by_hand.read_text() == "the user's"
    by_hand.unlink()
    download(url, tmp_path, md5).write_text("damaged")
    assert download(url, tmp_path, md5).read_text() == "right"


def publish(web, monkeypatch, files):
    """Have the named data sets come from `web`, with the checksums of these files, and all else as listed."""
    put(web.folder, files)
    listed = named.holdings

    def moved(file):
        name = file.url.rpartition("/")[2]
        return named.Published(f"{web.url}/{name}", hashlib.md5(files[name]).hexdigest())

    monkeypatch.setattr(
        named, "holdings", lambda *a: [replace(h, files=tuple(map(moved, h.files))) for h in listed(*a)]
    )


def wmt14(lang):
    """Generated text, in archives that are laid out as WMT's are."""
    train, valid, test = (generate()[split] for split in ("train", "valid", "test"))

    def side_by_side(number, prefix):
        return aligned(train[20 * number : 20 * number + 20], prefix, ("en", lang))

    def sgm(pairs, *names):
        return dict(zip(names, corpora.sgm(pairs).values(), strict=True))

    full = f"test-full/newstest2014-{lang}en"
    archives = {
        "training-parallel-europarl-v7.tgz": aligned(PAIRS, "training/europarl-v7.cs-en", ("en", "cs"))
        | side_by_side(0, f"training/europarl-v7.{lang}-en"),
        "training-parallel-commoncrawl.tgz": side_by_side(1, f"commoncrawl.{lang}-en")
        | {f"commoncrawl.{lang}-en.annotation": "x"},
        "training-parallel-nc-v9.tgz": side_by_side(2, f"training/news-commentary-v9.{lang}-en"),
        "training-parallel-un.tgz": side_by_side(3, "un/undoc.2000.fr-en"),
        "training-giga-fren.tar": corpora.WRAPPERS["gzip"](side_by_side(4, "giga-fren.release2.fixed")),
        "test.tgz": sgm(valid[:5], "test/newstest2013-src.en.sgm", f"test/newstest2013-src.{lang}.sgm"),
        "test-full.tgz": sgm(PAIRS, f"{full}-ref.en.sgm", f"{full}-src.{lang}.sgm")
        | sgm(test[:6], f"{full}-src.en.sgm", f"{full}-ref.{lang}.sgm"),
    }
    return {name: tarred(files, "w:gz" if name.endswith("gz") else "w") for name, files in archives.items()}


@pytest.mark.parametrize(
    ("experiment", "lang", "pairs"), [("wmt14_en_de_base", "de", 60), ("wmt14_en_fr_big", "fr", 100)]
)
def test_a_wmt_recipe_fetches_its_three_splits(web, tmp_path, monkeypatch, experiment, lang, pairs):
    publish(web, monkeypatch, wmt14(lang))
    web.fault = every(3, "cut")
    config = load_config([f"experiment={experiment}", f"data.dir={tmp_path / 'shards'}", "data.vocab_size=400"]).data
    assert main(["submit", "--dry-run", f"experiment={experiment}", f"run.dir={tmp_path / 'run'}"]) == 0
    assert "not downloaded" in estimate(config).basis and not web.sent
    Preparation(config).run()
    data = Dataset.open(config)
    assert sorted(data.pairs("train")) == sorted(generate()["train"][:pairs])
    assert (list(data.pairs("valid")), list(data.pairs("test"))) == (generate()["valid"][:5], generate()["test"][:6])
    web.sent.clear()
    shutil.rmtree(config.cache)
    assert Preparation(config).is_done() and not web.sent


def test_a_named_data_set_is_verified_and_then_needs_no_server(web, monkeypatch):
    files = corpora.WRAPPERS["gzip"](aligned(PAIRS, "train"))
    publish(web, monkeypatch, files)
    put(web.folder, {"train.de.gz": gzip.compress(b"Something else\n")})
    with pytest.raises(InputError, match=r"train\.de\.gz came with the MD5 \w+, not \w+, and was discarded"):
        read("multi30k")
    put(web.folder, files)
    assert read("multi30k") == PAIRS
    shutil.rmtree(web.folder)
    assert read("multi30k", source_lang="de", target_lang="en") == [(target, source) for source, target in PAIRS]
    with pytest.raises(InputError, match="multi30k is in en and de"):
        read("multi30k", target_lang="fr")


def cached_bytes(config):
    return sum(path.stat().st_size for path in config.cache.glob("shards/*/blocks/*"))


def test_shards_over_http_are_those_on_disk_and_the_cache_keeps_its_bound(web, toy, monkeypatch):
    monkeypatch.setattr(store, "BLOCK", 4000)
    local = Dataset(shutil.copytree(load_config(toy).data.dir, web.folder / "one"))
    expected, size = list(local.pairs("train")), local.manifest.splits["train"].shards[0].bytes
    config = data_config(dir=f"{web.url}/one", cache_gb=size / 2e9)
    web.fault = every(7, "cut")
    assert list(Dataset.open(config).pairs("train")) == expected
    assert size / 2 - 4000 < cached_bytes(config) <= size / 2

    web.fault, web.sent = lambda size: None, []
    next(config.cache.glob("shards/*/blocks/*@0")).write_bytes(b"damaged")
    assert list(Dataset.open(config).pairs("train")) == expected
    assert 0.4 * size < sum(sent for name, _, sent in web.sent if name.endswith(".tar")) < 0.6 * size

    other = shutil.copytree(local.folder, web.folder / "other")
    (other / "manifest.json").write_text((other / "manifest.json").read_text() + "\n")
    assert list(Dataset.open(config.model_copy(update={"dir": f"{web.url}/other"})).pairs("train")) == expected
    assert cached_bytes(config) <= size / 2


def test_faults_of_shards_over_http_are_named(web, toy, capsys):
    folder = shutil.copytree(load_config(toy).data.dir, web.folder / "one")
    assert main(["inspect", f"{web.url}/one"]) == 0 and "400 pairs" in capsys.readouterr().out
    with pytest.raises(InputError, match="holds no shards, and cannot be written"):
        Preparation(load_config([*toy, f"data.dir={web.url}/none"]).data).run()

    data, shard = Dataset.open(data_config(dir=f"{web.url}/one", cache_gb=0)), folder / "train-00000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"U16", b"I16"))
    with pytest.raises(InputError, match=f"{web.url}/one/train-00000.tar is damaged near byte 0"):
        data.splits["train"][0]
    web.fault = lambda size: "busy"
    with pytest.raises(Failure, match="cannot reach .*valid-00000.tar after several attempts: the server answers 503"):
        data.splits["valid"][0]
    web.fault = lambda size: None
    shard.unlink()
    with pytest.raises(InputError, match="train-00000.tar is missing"):
        Dataset.open(data_config(dir=f"{web.url}/one"))


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """moto's S3 server, with the bucket `corpora`. Yields its port."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": "made-up",
        "SECRET_ACCESS_KEY": "made-up",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fs = remote.FileSystem("s3://corpora").fs
    fs.mkdir("corpora")
    yield port
    fs.rm("corpora", recursive=True)
    server.stop()


def test_a_corpus_on_s3_is_named_as_one_on_a_disk(s3):
    files = aligned(PAIRS[:9], "corpora/text/a") | {"corpora/text/b.tsv": tabbed(PAIRS[9:])}
    remote.FileSystem("s3://").fs.pipe({name: text.encode() for name, text in files.items()})
    assert read("s3://corpora/text") == read("s3://corpora/text/*") == PAIRS
    assert read("s3://corpora/text/a") == read("s3://corpora/text/a.en") == PAIRS[:9]
    with pytest.raises(InputError, match="there is no file or folder s3://corpora/none"):
        read("s3://corpora/none")


@pytest.mark.slow
def test_training_from_s3_with_dropped_connections_gives_the_losses_of_training_from_disk(
    s3, toy, tmp_path, monkeypatch
):
    assert main(["prepare", *toy, "data.dir=s3://corpora/shards"]) == 0
    drops, turns = [], count(1)

    def drop():
        return next(turns) % 12 == 0 and not drops.append(1)

    with dropping_proxy(s3, drop) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        from_s3 = [
            "data.train=null",
            "data.dir=s3://corpora/shards",
            "data.cache_gb=0",
            f"data.cache_dir={tmp_path / 'new'}",
        ]
        train_many(1, [[*toy, f"run.dir={tmp_path / 'disk'}"], [*toy, *from_s3, f"run.dir={tmp_path / 's3'}"]])
    losses = metrics(tmp_path / "disk", "train/loss")
    assert len(drops) >= 5 and len(losses) == 6 and metrics(tmp_path / "s3", "train/loss") == losses
    disk, remote_run = (json.loads((tmp_path / run / "results.json").read_text()) for run in ("disk", "s3"))
    assert disk["test"] == remote_run["test"]
