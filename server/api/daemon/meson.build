api_sources += files('flags.c', 'machine.c', 'options.c', 'usage.c')
