"""Each module here has a function `translated`, which takes a `Translation` and returns the new file's bytes."""
