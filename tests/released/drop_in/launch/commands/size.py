"""Print the size of a model's vocabulary, in a command as a user of b2dcdea writes one."""

from polyhead.train.model_folder import StoredModel


def main(arguments):
    print(StoredModel.load(arguments[0], tasks=None).description.vocab_size)
    return 0
