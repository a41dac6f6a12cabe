"""Reading brands from directories, name lists and `nsi.json`, and building a gallery from their crops."""
