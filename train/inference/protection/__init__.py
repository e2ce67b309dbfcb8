"""This package translates real text, with its capitals, tags, numbers and URLs. Start reading at `protector.py`.

It works on text in which stand-ins hide the spans, as `data_pipeline.robustness.placeholders` explains.
"""
