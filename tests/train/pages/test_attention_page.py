"""`polyhead attention`, in a browser."""

import learner
import pytest
import torch
from browser import HOSTILE, opened
from torch import nn

from polyhead.data_pipeline.vocab import BOS
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.pages.attention import labels
from polyhead.train.storage.model_folder import StoredModel


def test_recorded_weights_are_those_of_torchs_attention(tmp_path):
    model = StoredModel.load(learner.untrained(tmp_path, decoder_layers=2)).model
    block, inputs = model.decoder[1], {}
    mixers = {
        "encoder": model.encoder[0].self_attention,
        "decoder": block.self_attention,
        "cross": block.cross_attention,
    }
    for kind, mixer in mixers.items():
        mixer.register_forward_pre_hook(lambda _, arguments, kind=kind: inputs.update({kind: arguments}))
    recorded = model.attention([9, 8, 7, 6, 2], [5, 6, 2])
    assert {kind: len(layers) for kind, layers in recorded.items()} == {"encoder": 1, "decoder": 2, "cross": 2}
    for kind, mixer in mixers.items():
        reference = nn.MultiheadAttention(48, 4)
        parts = [mixer.query, mixer.key_value] if kind == "cross" else [mixer.query_key_value]
        reference.in_proj_weight.data = torch.cat([part.weight for part in parts])
        reference.in_proj_bias.data = torch.cat([part.bias for part in parts])
        x, keys = inputs[kind][0], inputs[kind][2 if kind == "cross" else 0]
        future = torch.ones(3, 3, dtype=torch.bool).triu(1) if kind == "decoder" else None
        torch.testing.assert_close(
            recorded[kind][-1], reference(x, keys, keys, attn_mask=future, average_attn_weights=False)[1]
        )
        assert mixer.kernels is model.kernels


def test_tokens_are_readable_in_any_script():
    words = learner.vocabulary()
    ids = [BOS, *words.encode(["dog 你好 😀 कि שם"])[0]]
    found = labels(ids, words.pieces())
    assert [text for text, _ in found] == [" <s>", " dog", " 你", "好", " 😀", " कि", " ש", "ם", " </s>"]
    assert sum(count for _, count in found) == len(ids)


@pytest.mark.slow
def test_the_page_shows_each_heads_weights_and_text_stays_text(tmp_path):
    model, file = learner.learnt(tmp_path / "model"), tmp_path / "page.html"
    source = learner.SOURCES[0]
    assert main(["attention", str(model), "--text", source, "-o", str(file)]) == 0
    (target,), stored = Translator.load(model).translate([source]), StoredModel.load(model)
    weights = stored.model.attention(*stored.vocabulary.encode([source, target]))
    with opened(file) as page:
        assert page.inner_text("#target") == target
        for kind, (layer,) in weights.items():
            page.click(f"#{kind}")
            assert page.locator("#overview canvas").count() == 5
            page.get_by_title("Layer 1, head 3").click()
            assert page.locator("#map td").count() == layer[2].numel()
            page.locator("#map tbody tr").nth(2).locator("td").nth(int(layer[2, 2].argmax())).hover()
            assert float(page.inner_text("#reading").split()[-1]) == pytest.approx(float(layer[2, 2].max()), abs=0.01)

    text = f"猫 {HOSTILE}"
    assert main(["attention", str(model), "--text", text, "--target", "<script> {{ 1 }}", "-o", str(file)]) == 0
    with opened(file) as page:
        assert (page.inner_text("#source"), page.inner_text("#target")) == (text, "<script> {{ 1 }}")
        assert "".join(page.locator("#map thead th").all_text_contents()) == text.replace(" ", "") + "</s>"
        assert page.locator("script").count() == 2 and page.locator("img").count() == 0


@pytest.mark.parametrize(("text", "message"), [(" ", "is empty"), ("cat " * 300, "at most 256")])
def test_a_text_that_cannot_be_drawn_is_refused(tmp_path, capsys, text, message):
    assert main(["attention", str(learner.untrained(tmp_path)), "--text", text, "-o", str(tmp_path / "page")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "page").exists()
