engine_sources += files('shelf.c', 'state_dir.c', 'tensor_file.c', 'vault.c')
