"""These are the limits on the inputs of inference. docs/translating.md lists them, with what happens past each.

Each lies well above real use. This module imports nothing, so that a command can refuse before it loads torch.
"""

LONGEST_LINE = 1_000_000  # characters in a line, a prompt or any other single text
LONGEST_READ = 8192  # tokens that a model attends over at once, which takes time quadratic in their number
LONGEST_OUTPUT = 4096  # tokens that a minimum length, a maximum length or a prefix can ask of one sentence
MOST_GENERATED = 1_000_000  # tokens that are added to a prompt, or that a minimum length asks of all samples together
LONGEST_MEMORY = 16_384  # tokens that a Transformer-XL remembers

WIDEST_BEAM = 1024
MOST_SAMPLES = 10_000

# The KV cache of a search holds hypotheses times tokens. The first limit is on what a search is certain to hold, by its
# minimum length or prefix. The second is on what it can reach if the model never writes EOS.
MOST_FORCED_CACHE, MOST_CACHE = 65_536, 400_000

MOST_LISTED = 20_000_000  # a line's characters times the size of its n-best list, which is held in memory

MOST_TERM_TOKENS = 200  # in one sentence; each widens the beam by two
MOST_GLOSSARY_ENTRIES = 5_000_000
