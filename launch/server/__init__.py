"""The HTTP server of `polyhead serve`, which speaks LibreTranslate's API. Start reading at app.py."""
