"""One module for each verb of `polyhead`, each with `main(arguments) -> exit status`."""
