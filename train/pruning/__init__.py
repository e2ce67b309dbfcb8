"""This package removes attention heads from a trained model (Voita et al., 2019).

Start reading at `gates.py`, which learns which heads to keep. `surgery.py` removes the others, and `roles.py` measures
what each head does.
"""
