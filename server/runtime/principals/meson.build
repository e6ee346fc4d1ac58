engine_sources += files('access.c', 'checkpoints.c', 'guard.c', 'quotas.c')
