"""Models to and from other libraries' formats, one file each."""
