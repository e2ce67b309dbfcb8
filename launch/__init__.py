"""Entry points. A file directly in this folder shadows a library of its name, so commands live a level down."""
