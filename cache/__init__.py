"""Winners that ship with the package, one file per device architecture."""
