"""From a name in the config to files, and from their bytes to text."""
