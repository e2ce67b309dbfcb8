from contract import translation

from polyhead.train.pruning import surgery
from polyhead.train.storage.model_folder import StoredModel


def overrides(folder):
    return [
        *translation.overrides(folder),
        "task.name=pruning",
        "+task.attention=[encoder,cross]",
        "+task.gate_speed=10",
    ]


def predict(model, capsys):
    assert surgery.cut(StoredModel.load(model, tasks=["pruning"]).model)[0].variants["pruned"].cross == (1,)
